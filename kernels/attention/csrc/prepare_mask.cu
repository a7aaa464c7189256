// Lays a mask out for the attention kernels, and sorts its tiles of 128 x 128.
//
// A tile that hides every key may be skipped, since its weights are exactly 0 beside that of any
// key in plain sight. But a query with no such key attends to the hidden ones. So a row of tiles
// skips only if one of its tiles shows a key to each of the queries.
#include "masked.cuh"

namespace samebits {
namespace {

// Scaled scores would have to differ by 55,000 to bridge the gap between these two.
constexpr float kHiddenUpTo = -65504, kInSightFrom = -10000;

// A tile's traits. Each holds for all of its queries.
constexpr int kAllHidden = 1, kAllZeros = 2, kShowsAKey = 4;

// A thread block takes a tile, and a warp a row of its squares.
template <typename T>
__global__ void pack_kernel(const Shape shape, const GivenMask given, const Mask mask) {
  const int key_tile = blockIdx.x % mask.key_tiles, row_of_tiles = blockIdx.x / mask.key_tiles;
  const int slice = row_of_tiles / mask.distinct_tiles();
  const int square_row = row_of_tiles % mask.distinct_tiles() * Mask::kSquaresInTile + warp_id();
  const char* data =
      given.data + slice / mask.heads * given.strides[0] + slice % mask.heads * given.strides[1];

  // Past the ends it repeats the last query and key, which changes no trait.
  Accumulator<kTileRows> entries;
  const auto read_all = [&](auto read) {
    entries.for_each([&](float& x, int r, int column, int) {
      const int query = min(own_row(square_row * Mask::kSquare, r), shape.queries - 1);
      const int key = min(key_tile * kTileRows + own_column() + column, shape.keys - 1);
      x = read(data + query * given.strides[2] + key * given.strides[3]);
    });
  };
  if (given.is_boolean) {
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
  const auto words = entries.rounded<T>();
#pragma unroll
  for (int s = 0; s < Mask::kSquaresInTile; ++s) {
    *own_words(mask, slice, square_row, key_tile * Mask::kSquaresInTile + s) =
        same_bits<MaskWords>(words.at[s]);
  }
  const auto all = [](bool holds, int trait) { return __syncthreads_and(holds) ? trait : 0; };
  const int traits = all(hidden, kAllHidden) | all(zeros, kAllZeros) | all(shows, kShowsAKey);
  if (threadIdx.x == 0) mask.traits[blockIdx.x] = traits;
}

// A warp takes a row of tiles.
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
  const bool may_skip = __any_sync(kAllLanes, shows) && all_seen;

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
}

}  // namespace

void prepare_mask(const Attention& job, const GivenMask& given, const Mask& mask, void* stream) {
  const int64_t tiles = mask.slices() * mask.distinct_tiles() * mask.key_tiles;
  const int warps = mask.per_key ? 1 : Mask::kSquaresInTile;
  dispatch_half(job.dtype, [&](auto element) {
    Launch{"attention", tiles, warps * kWarp, 0, stream}(pack_kernel<decltype(element)>, job.shape,
                                                         given, mask);
  });
  Launch{"attention", mask.slices() * mask.query_tiles, kWarp, 0, stream}(summary_kernel, job.shape,
                                                                          mask);
}

}  // namespace samebits
