// parts[p][s, c] = table[row(s), p * width + c]
//
// A copy of bits: nothing is rounded. The time goes into the writes, since the table stays in
// cache. grid.y is the part. A warp takes a strip of kRun consecutive positions, and a thread 16
// bytes of each, or one element where the table's layout rules out more.
#pragma once

#include "gather.h"
#include "vendor/core/warp.cuh"

namespace samebits::forward {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRun = 4;  // With fewer, the wait for an index shows; more gain nothing.
static_assert(kRun <= kWarp, "each lane looks up at most one position's row");

template <typename T, int N>
__global__ void __launch_bounds__(kThreads) copy_rows(const __grid_constant__ Gather gather) {
  using W = Word<T, N>;
  const Strip<N, kWarps> strip(gather.width);
  const int64_t first = strip.task * kRun;
  const int count = min(gather.index.positions - first, int64_t{kRun});
  const int lane_row = lane_id() < count ? checked_row(gather.index, first + lane_id()) : 0;

  const int64_t table_column = blockIdx.y * gather.width + strip.column;
  W words[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const int row = __shfl_sync(kAllLanes, lane_row, i);
    if (strip.in_row && i < count) {
      words[i] = __ldg(reinterpret_cast<const W*>(gather.table.at<T>(row, table_column)));
    }
  }
  const Matrix& part = gather.parts[blockIdx.y];
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (strip.in_row && i < count) {
      __stcs(reinterpret_cast<W*>(part.at<T>(first + i, strip.column)), words[i]);
    }
  }
}

}  // namespace samebits::forward
