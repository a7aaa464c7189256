// Groups a sequence's positions by table row, keeping their order: a stable counting sort in two
// launches, with no atomics.
//
// A block takes one tile of the positions and one group of kGroupRows table rows, and a thread one
// bin: a row of the group, or all rows below it, or all rows above. The first launch counts each
// bin in each tile. In the second, the counts tell every warp where its positions go. Every group
// walks all the indices, which suits tables of thousands of rows, but not of millions.
#pragma once

#include <algorithm>

#include "../core/warp.cuh"
#include "row_index.h"

namespace samebits {

// Row r is read by positions[offsets[r]] < ... < positions[offsets[r + 1] - 1].
struct SortedRows {
  int* offsets;
  int* positions;
  int* rows;  // The row of each entry of `positions`.
};

namespace row_sort {

constexpr int kWarps = 8;
constexpr int kBins = kWarps * kWarp;
constexpr int kGroupRows = kBins - 2;
constexpr int kMaxTiles = 64;     // Every block of the second launch reads every tile's counts.
constexpr int kMaxBlocks = 1024;  // Past this, more tiles only make more counts.

struct Plan {
  int groups;
  int tiles;
  int warp_span;  // Positions per warp.

  explicit Plan(const RowIndex& index) {
    groups = index.rows / kGroupRows + 1;  // There is one offset more than there are rows.
    const int most_tiles = std::clamp(kMaxBlocks / groups, 1, kMaxTiles);
    tiles = std::clamp<int64_t>(ceil_div(index.positions, kBins), 1, most_tiles);
    warp_span = ceil_div(index.positions, int64_t{tiles} * kBins) * kWarp;
  }

  __device__ int group() const { return blockIdx.x / tiles; }
  __device__ int tile() const { return blockIdx.x % tiles; }
};

__device__ __forceinline__ bool is_row(int bin) { return 0 < bin && bin <= kGroupRows; }

// Hands each of this warp's positions, in order, the next number from its bin's counter.
template <typename Visit>
__device__ __forceinline__ void number_positions(const RowIndex& index, const Plan& plan,
                                                 int* counters, Visit visit) {
  const int64_t begin = int64_t{plan.tile() * kWarps + warp_id()} * plan.warp_span;
  for (int step = 0; step < plan.warp_span; step += kWarp) {
    const int64_t position = begin + step + lane_id();
    int row = 0, bin = kBins - 1;
    if (position < index.positions) {
      row = checked_row(index, position);
      bin = min(max(row - plan.group() * kGroupRows + 1, 0), kBins - 1);
    }
    const unsigned same_bin = __match_any_sync(kAllLanes, bin);
    const int number = counters[bin] + __popc(same_bin & ((1u << lane_id()) - 1));
    __syncwarp();
    if (same_bin >> lane_id() == 1) counters[bin] = number + 1;  // The bin's last lane.
    __syncwarp();
    if (is_row(bin)) visit(number, static_cast<int>(position), row);
  }
}

__device__ __forceinline__ void count_per_warp(const RowIndex& index, const Plan& plan,
                                               int (&counters)[kWarps][kBins]) {
  for (int warp = 0; warp < kWarps; ++warp) counters[warp][threadIdx.x] = 0;
  __syncthreads();
  number_positions(index, plan, counters[warp_id()], [](int, int, int) {});
  __syncthreads();
}

// The sum of `value` over the block's earlier threads.
__device__ __forceinline__ int exclusive_scan(int value) {
  __shared__ int warp_totals[kWarps];
  int sum = value;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_id() >= distance) sum += earlier;
  }
  const int warp = warp_id();
  if (lane_id() == kWarp - 1) warp_totals[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) sum += warp_totals[earlier];
  return sum - value;
}

static __global__ void __launch_bounds__(kBins) count(RowIndex index, Plan plan, int* counts) {
  __shared__ int counters[kWarps][kBins];
  count_per_warp(index, plan, counters);
  int in_tile = 0;
  for (int warp = 0; warp < kWarps; ++warp) in_tile += counters[warp][threadIdx.x];
  counts[int64_t{blockIdx.x} * kBins + threadIdx.x] = in_tile;
}

static __global__ void __launch_bounds__(kBins)
    place(RowIndex index, Plan plan, const int* counts, SortedRows sorted) {
  __shared__ int counters[kWarps][kBins];
  const int bin = threadIdx.x;
  const int* bin_counts = counts + int64_t{plan.group()} * plan.tiles * kBins + bin;
  int in_all_tiles = 0, in_earlier_tiles = 0;
#pragma unroll 16
  for (int tile = 0; tile < plan.tiles; ++tile) {
    const int in_tile = bin_counts[tile * kBins];
    in_all_tiles += in_tile;
    if (tile < plan.tile()) in_earlier_tiles += in_tile;
  }
  count_per_warp(index, plan, counters);

  const int offset = exclusive_scan(in_all_tiles);
  const int row = plan.group() * kGroupRows + bin - 1;
  if (plan.tile() == 0 && is_row(bin) && row <= index.rows) sorted.offsets[row] = offset;

  int next = offset + in_earlier_tiles;
  for (int warp = 0; warp < kWarps; ++warp) {
    const int in_warp = counters[warp][bin];
    counters[warp][bin] = next;
    next += in_warp;
  }
  __syncthreads();
  number_positions(index, plan, counters[warp_id()], [&](int to, int position, int row) {
    sorted.positions[to] = position;
    sorted.rows[to] = row;
  });
}

}  // namespace row_sort

// How many ints of scratch sort_rows needs.
inline int64_t sort_rows_scratch(const RowIndex& index) {
  const row_sort::Plan plan(index);
  return index.rows + 1 + 2 * int64_t{index.positions} +
         int64_t{plan.groups} * plan.tiles * row_sort::kBins;
}

inline SortedRows sort_rows(const RowIndex& index, int* scratch, cudaStream_t stream) {
  SortedRows sorted;
  sorted.offsets = scratch;
  sorted.positions = sorted.offsets + index.rows + 1;
  sorted.rows = sorted.positions + index.positions;
  int* counts = sorted.rows + index.positions;

  const row_sort::Plan plan(index);
  const unsigned blocks = plan.groups * plan.tiles;
  row_sort::count<<<blocks, row_sort::kBins, 0, stream>>>(index, plan, counts);
  row_sort::place<<<blocks, row_sort::kBins, 0, stream>>>(index, plan, counts, sorted);
  check_launch("sort_rows");
  return sorted;
}

}  // namespace samebits
