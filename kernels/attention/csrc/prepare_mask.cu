// Lays a mask out for the attention kernels, and sorts its tiles of 128 x 128.
//
// A tile that hides every key may be skipped, since its weights are exactly 0 beside that of any
// key in plain sight. But a query with no such key attends to the hidden ones. So a row of tiles
// skips only if one of its tiles shows a key to each of the queries. And nothing is skipped if q, k
// or v has an extreme value: a NaN or an infinity spreads through a weight of 0, and a huge score
// can outweigh the mask.
#include "masked.cuh"

namespace samebits {
namespace {

// Scaled scores within +-kLargestScore cannot bridge the gap between the other two.
constexpr float kHiddenUpTo = -65504, kInSightFrom = -10000, kLargestScore = 27000;

// A tile's traits. Each holds for all of its queries. The squares of a dense tile that is all False
// are written only if it is visited.
constexpr int kAllHidden = 1, kAllZeros = 2, kShowsAKey = 4, kUnwritten = 8;

constexpr int kTileThreads = Mask::kSquaresInTile * kWarp;

// A thread block takes a tile, and a warp a row of its squares.
template <typename T>
__global__ void pack_kernel(const Shape shape, const GivenMask given, const Mask mask) {
  const int key_tile = blockIdx.x % mask.key_tiles, row_of_tiles = blockIdx.x / mask.key_tiles;
  const int slice = row_of_tiles / mask.distinct_tiles();
  const int square_row = row_of_tiles % mask.distinct_tiles() * Mask::kSquaresInTile + warp_id();
  const char* data =
      given.data + slice / mask.heads * given.strides[0] + slice % mask.heads * given.strides[1];
  const int first_key = key_tile * kTileRows;

  // Past the ends it repeats the last query and key, which changes no trait.
  Accumulator<kTileRows> entries;
  const auto read_all = [&](auto read) {
    entries.for_each([&](float& x, int r, int column, int) {
      const int query = min(own_row(square_row * Mask::kSquare, r), shape.queries - 1);
      const int key = min(first_key + own_column() + column, shape.keys - 1);
      x = read(data + query * given.strides[2] + key * given.strides[3]);
    });
  };
  if (given.is_boolean && !mask.per_key && given.strides[3] == 1 &&
      first_key + kTileRows <= shape.keys &&
      (reinterpret_cast<uintptr_t>(data) | given.strides[2]) % sizeof(uint4) == 0) {
    // The usual dense mask goes through shared memory, in wide loads. A row is padded by one.
    constexpr int kLoads = kTileRows / sizeof(uint4);
    __shared__ uint4 staged[kTileRows][kLoads + 1];
    const int first_query = row_of_tiles % mask.distinct_tiles() * kTileRows;
#pragma unroll
    for (int first = 0; first < kTileRows; first += kTileThreads / kLoads) {
      const int row = first + threadIdx.x / kLoads, part = threadIdx.x % kLoads;
      const char* from = data + min(first_query + row, shape.queries - 1) * given.strides[2];
      staged[row][part] = __ldg(reinterpret_cast<const uint4*>(from + first_key) + part);
    }
    __syncthreads();
    const int first_row = warp_id() * Mask::kSquare;
    entries.for_each([&](float& x, int r, int column, int) {
      const char* row = reinterpret_cast<const char*>(staged[own_row(first_row, r)]);
      x = row[own_column() + column] ? 0 : mask.hidden;
    });
  } else if (given.is_boolean) {
    read_all([&](const char* entry) { return *entry ? 0 : mask.hidden; });
  } else {
    read_all([&](const char* entry) { return float(*reinterpret_cast<const T*>(entry)); });
  }

  bool hidden = true, zeros = true;
  float largest[] = {-INFINITY, -INFINITY};
  entries.for_each([&](float x, int r, int, int) {
    hidden &= x <= kHiddenUpTo, zeros &= x == 0, largest[r] = fmaxf(largest[r], x);
  });
  const bool shows = fminf(quad_max(largest[0]), quad_max(largest[1])) >= kInSightFrom;
  const auto all = [](bool holds, int trait) { return __syncthreads_and(holds) ? trait : 0; };
  int traits = all(hidden, kAllHidden) | all(zeros, kAllZeros) | all(shows, kShowsAKey);
  if (traits & kAllHidden && given.is_boolean && !mask.per_key) {
    traits |= kUnwritten;
  } else {
    const auto words = entries.rounded<T>();
#pragma unroll
    for (int s = 0; s < Mask::kSquaresInTile; ++s) {
      *own_words(mask, slice, square_row, key_tile * Mask::kSquaresInTile + s) =
          same_bits<MaskWords>(words.at[s]);
    }
  }
  if (threadIdx.x == 0) mask.traits[blockIdx.x] = traits;
  if (threadIdx.x == 0 && blockIdx.x == 0) *mask.has_extremes = false;
}

// Looks for extreme values, if any tile could be skipped. A third of the thread blocks takes each
// of q, k and v.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, 4)
    extremes_kernel(const Attention job, const Mask mask) {
  bool hides = false;
  for (int64_t tile = threadIdx.x; tile < mask.tiles() && !hides; tile += kTileThreads) {
    hides = mask.traits[tile] & kAllHidden;
  }
  if (!__syncthreads_or(hides)) return;

  constexpr int N = kPackSize<T>, kAtOnce = 8;
  const Shape& shape = job.shape;
  const int which = blockIdx.x % 3, count = which == 0 ? shape.queries : shape.keys;
  const Heads x = which == 0 ? job.q : which == 1 ? job.k : job.v;
  const int packs = shape.head_size / N, step = kTileThreads / packs;
  const int per_head = parts(count, kAtOnce * step);
  const int own_first = threadIdx.x / packs, column = threadIdx.x % packs * N;
  // For a pack's squared length. It bounds those of the rows of q and k, and so their products.
  const float limit = which == 2 ? FLT_MAX : fminf(kLargestScore / (job.scale * packs), 1e30f);

  bool ordinary = true;
  for (int64_t task = blockIdx.x / 3; task < shape.all_heads() * per_head; task += gridDim.x / 3) {
    const Place place = Place::of(shape, per_head, static_cast<unsigned>(task));
    const Rows rows = place.in(x, count);
    Pack<T, N> loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int row = (place.part * kAtOnce + i) * step + own_first;
      loaded[i] = load<N>(reinterpret_cast<const T*>(rows[row]) + column);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Pack<float, N> values = convert<float>(loaded[i]);
      float squares = 0;
      for (int j = 0; j < N; ++j) squares = fmaf(values.at[j], values.at[j], squares);
      ordinary &= squares <= limit;  // Which a NaN is not.
    }
  }
  if (!ordinary) *mask.has_extremes = true;
}

// A warp writes the squares of a tile that is all False.
template <typename T>
SAMEBITS_DEVICE void write_hidden(const Mask& mask, int slice, int query_tile, int key_tile) {
  constexpr int kSide = Mask::kSquaresInTile;
  const uint32_t word = narrow<T>(mask.hidden, mask.hidden);
  for (int s = 0; s < kSide * kSide; ++s) {
    *own_words(mask, slice, query_tile * kSide + s / kSide, key_tile * kSide + s % kSide) =
        MaskWords{{word, word, word, word}};
  }
}

// A warp takes a row of tiles.
template <typename T>
__global__ void summary_kernel(const Shape shape, const Mask mask) {
  const int slice = blockIdx.x / mask.query_tiles, query_tile = blockIdx.x % mask.query_tiles;
  const int lane = lane_id();
  const uint8_t* traits = mask.traits + int64_t(mask.per_key ? slice : blockIdx.x) * mask.key_tiles;
  int* row = mask.summary + int64_t{blockIdx.x} * mask.summary_row_size();
  int *list = row + 1, *meetings = list + mask.key_tiles;

  bool seen = true, shows = false;
  for (int offset = lane; mask.seen_queries && offset < kTileRows; offset += kWarp) {
    const int query = min(query_tile * kTileRows + offset, shape.queries - 1);
    seen &= mask.seen_queries[int64_t{slice / mask.heads} * shape.queries + query];
  }
  for (int tile = lane; tile < mask.key_tiles; tile += kWarp) shows |= traits[tile] & kShowsAKey;
  const bool all_seen = __all_sync(kAllLanes, seen);
  const bool may_skip = __any_sync(kAllLanes, shows) && all_seen && !*mask.has_extremes;

  int count = 0;
  for (int start = 0; start < mask.key_tiles; start += kWarp) {
    const int tile = start + lane;
    const bool present = tile < mask.key_tiles;
    const int found = present ? traits[tile] : 0;
    const bool visited = present && !(may_skip && found & kAllHidden);
    const int flags = (visited ? 0 : kSkipped) | (all_seen && found & kAllZeros ? 0 : kMasked);
    const unsigned visitors = __ballot_sync(kAllLanes, visited);
    const int turn = count + __popc(visitors & ((1u << lane) - 1));
    if (present) meetings[tile] = turn << kFlagBits | flags;
    if (visited) list[turn] = tile << kFlagBits | flags;
    count += __popc(visitors);
  }
  if (lane == 0) row[0] = count;
  for (int tile = 0; !may_skip && !mask.per_key && tile < mask.key_tiles; ++tile) {
    if (traits[tile] & kUnwritten) write_hidden<T>(mask, slice, query_tile, tile);
  }
}

}  // namespace

void prepare_mask(const Attention& job, const GivenMask& given, const Mask& mask, void* stream) {
  const auto launch = [&](int64_t blocks, int threads) {
    return Launch{"attention", blocks, threads, 0, stream};
  };
  const int one_wave = 4 * current_device_has(cudaDevAttrMultiProcessorCount) / 3 * 3;
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    launch(mask.tiles(), mask.per_key ? kWarp : kTileThreads)(pack_kernel<T>, job.shape, given,
                                                              mask);
    launch(one_wave, kTileThreads)(extremes_kernel<T>, job, mask);
    launch(mask.slices() * mask.query_tiles, kWarp)(summary_kernel<T>, job.shape, mask);
  });
}

}  // namespace samebits
