// Lays out the scratch of a mask, INT8 and Sol, and launches what runs before the attention kernel.
#include <algorithm>

#include "quantise.cuh"
#include "route.cuh"
#include "table.cuh"

namespace samebits::cuda {
namespace {

using prepare::kWarps;

// Hands out parts of one allocation. With none, it only adds up their sizes.
class Arena {
 public:
  explicit Arena(void* base) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <typename T>
  T* take(int64_t count) {
    T* part = reinterpret_cast<T*>(base_ + bytes_);
    bytes_ += ceil_div(count * sizeof(T), 256) * 256;
    return part;
  }

  int64_t bytes() const { return bytes_; }

 private:
  uintptr_t base_;
  int64_t bytes_ = 0;
};

struct KeyMoments {
  float *block_means, *mean, *variances;

  KeyMoments(const Shape& shape, Arena& arena)
      : block_means(arena.take<float>(shape.all_heads() * shape.query_blocks() * kHeadSize)),
        mean(arena.take<float>(shape.all_heads() * kHeadSize)),
        variances(arena.take<float>(shape.all_heads() * kHeadSize)) {}
};

int64_t key_tiles(const Shape& shape) { return shape.all_heads() * parts(shape.keys, kTileRows); }

struct MaskScratch {
  float* entries;
  bool* has_entries;

  MaskScratch(const Shape& shape, Arena& arena)
      : entries(arena.take<float>(key_tiles(shape) * kTileRows)),
        has_entries(arena.take<bool>(key_tiles(shape))) {}
};

struct QuantiseScratch {
  Balance* balances;
  Heads q, k, v;
  float* q_scales;
  TileScales* tile_scales;

  QuantiseScratch(const Shape& shape, Arena& arena, Kind kind)
      : balances(arena.take<Balance>(shape.all_heads())),
        q(bytes(shape, arena, shape.queries)),
        k(bytes(shape, arena, shape.keys)),
        v(bytes(shape, arena, kind == Kind::kFast ? parts(shape.keys, kTileRows) * kTileRows : 0)),
        q_scales(arena.take<float>(shape.all_heads() * shape.queries)),
        tile_scales(arena.take<TileScales>(key_tiles(shape))) {}

  static Heads bytes(const Shape& shape, Arena& arena, int64_t rows) {
    const int64_t head = rows * kHeadSize;
    return {arena.take<char>(shape.all_heads() * head), shape.heads * head, head, kHeadSize};
  }
};

struct RouteScratch {
  KeyMoments keys;
  float *q_means, *v_sums;
  Route* routes;
  uint32_t* lists;

  RouteScratch(const Shape& shape, Arena& arena)
      : keys(shape, arena),
        q_means(arena.take<float>(shape.all_heads() * shape.query_blocks() * kHeadSize)),
        v_sums(arena.take<float>(shape.all_heads() * shape.query_blocks() * kHeadSize)),
        routes(arena.take<Route>(shape.all_heads() * shape.query_blocks())),
        lists(arena.take<uint32_t>(shape.all_heads() * shape.query_blocks() *
                                   parts(shape.query_blocks(), 32))) {}
};

template <typename Scratch, typename... Options>
int64_t bytes_of(const Shape& shape, Options... options) {
  Arena arena(nullptr);
  Scratch{shape, arena, options...};
  return arena.bytes();
}

void summarise(const Attention& job, const Heads& x, prepare::Summary summary, void* stream) {
  const int64_t blocks = job.shape.all_heads() * parts(job.shape.query_blocks(), kWarps);
  dispatch_half(job.dtype, [&](auto element) {
    Launch{"summarise", blocks, kWarps * kWarp, 0, stream}(prepare::summarise<decltype(element)>,
                                                           job.shape, x, summary);
  });
}

void measure_keys(const Attention& job, const KeyMoments& keys, void* stream) {
  summarise(job, job.k, {keys.block_means, true, true}, stream);
  Launch{"centre", job.shape.all_heads() * kHeadSize / kWarps, kWarps * kWarp, 0, stream}(
      prepare::centre, keys.block_means, job.shape.query_blocks(), keys.mean, keys.variances);
}

// The run of sinks that goes through the dense loop. It holds every key that a policy biases.
Range shared_blocks(const Bias& bias, const Range& sinks) {
  if (!bias.table) return sinks;
  const int stop = parts(bias.target.start, kBlock);
  return {0, sinks.start <= stop ? std::max(stop, sinks.stop) : stop};
}

}  // namespace

void fill_table(const Curve& curve, const Seconds& target, const Seconds& source, float* table,
                void* stream) {
  using prepare::Times;
  const auto from = [](const Seconds& times, int first) {
    const int frames = times.size();
    Times part{first, std::min(Times::kMost + 0, frames + 1 - first), frames, {}};
    std::copy(times.data() + first, times.data() + std::min(first + part.count, frames), part.at);
    return part;
  };
  for (size_t u = 0; u <= target.size(); u += Times::kMost) {
    for (size_t v = 0; v <= source.size(); v += Times::kMost) {
      const Times rows = from(target, u), columns = from(source, v);
      Launch{"bias_table", rows.count, columns.count, 0, stream}(prepare::fill_table, rows, columns,
                                                                 curve, table);
    }
  }
}

int64_t mask_scratch_bytes(const Shape& shape) { return bytes_of<MaskScratch>(shape); }

KeyMask prepare_mask(const Shape& shape, const GivenMask& given, void* memory, void* stream) {
  Arena arena(memory);
  const MaskScratch scratch(shape, arena);
  Launch{"mask", key_tiles(shape), kTileRows, 0, stream}(prepare::sort_mask, shape, given,
                                                         scratch.entries, scratch.has_entries);
  return {scratch.entries, scratch.has_entries};
}

int64_t quantise_scratch_bytes(const Shape& shape, Kind kind) {
  return bytes_of<QuantiseScratch>(shape, kind);
}

Job quantise(Job& exact, Kind kind, void* memory, void* stream) {
  const Shape& shape = exact.shape;
  Arena arena(memory);
  const QuantiseScratch scratch(shape, arena, kind);
  const bool with_values = kind == Kind::kFast;
  const auto in_tiles = [&](auto kernel, int rows, const Heads& out, auto* scales) {
    Launch{"quantise", shape.all_heads() * parts(rows, kTileRows), prepare::kQuantiseThreads, 0,
           stream}(kernel, exact, scratch.balances, out, scales);
  };
  dispatch_half(exact.dtype, [&](auto element) {
    using T = decltype(element);
    Launch{"balance", shape.all_heads(), prepare::kBalanceThreads, sizeof(prepare::Sums), stream}(
        prepare::balance<T>, exact, with_values, scratch.balances);
    in_tiles(prepare::quantise_queries<T>, shape.queries, scratch.q, scratch.q_scales);
    in_tiles(prepare::quantise_keys<T>, shape.keys, scratch.k, scratch.tile_scales);
    if (!with_values) return;
    in_tiles(prepare::quantise_values<T>, shape.keys, scratch.v, scratch.tile_scales);
  });
  exact.balances = scratch.balances;
  Job job = exact;
  job.kind = kind;
  job.q = scratch.q, job.k = scratch.k, job.v = with_values ? scratch.v : exact.v;
  job.scales = {scratch.q_scales, scratch.tile_scales};
  return job;
}

int64_t route_scratch_bytes(const Shape& shape) { return bytes_of<RouteScratch>(shape); }

void route(Job& job, const Sparsity& sparsity, void* memory, void* stream) {
  const Shape& shape = job.shape;
  Arena arena(memory);
  const RouteScratch scratch(shape, arena);
  const Range shared = shared_blocks(job.bias, sparsity.sink_keys);

  summarise(job, job.q, {scratch.q_means, true, false}, stream);
  summarise(job, job.v, {scratch.v_sums, false, false}, stream);
  measure_keys(job, scratch.keys, stream);
  const prepare::Routing routing{shape,          job.scale * kLog2e,     sparsity,
                                 shared,         scratch.q_means,        scratch.keys.block_means,
                                 scratch.v_sums, scratch.keys.variances, scratch.routes,
                                 scratch.lists};
  const int64_t blocks = shape.all_heads() * parts(shape.query_blocks(), kWarps * prepare::kRouted);
  Launch{"route", blocks, kWarps * kWarp, 0, stream}(prepare::route, routing);

  job.kind = Kind::kSol;
  const Range keys{std::min(shared.start * kBlock, shape.queries),
                   std::min(shared.stop * kBlock, shape.queries)};
  job.sol = {keys, scratch.routes, scratch.lists, scratch.keys.mean};
}

}  // namespace samebits::cuda
