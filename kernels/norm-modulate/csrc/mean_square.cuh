// The sum in `x.float().pow(2).mean(-1)`, in the order of ATen's general reduction on CUDA:
//
//   1. Accumulator t of 128 adds, in order, the rounded squares of the columns t, t + 128, ...
//   2. Lane l of 32 adds the accumulators 4l to 4l + 3, in order.
//   3. The lanes fold at distances 16 to 1.
//
// mean_has_our_order in norm.h says at which sizes ATen takes this order.
#pragma once

#include "vendor/rows/row_block.cuh"

namespace samebits::mean_square {

// Lane l gets that of the tile's row l % kRows. A tile's threads hold other columns than these
// accumulators take, so they trade them through shared memory.
template <typename T, int kGroups>
__device__ __forceinline__ float sum_of(const row_block::Tile<T, kGroups>& x, int width) {
  using namespace rms_norm;
  constexpr int kRows = row_block::Tile<T, kGroups>::kRows;
  extern __shared__ float4 staged[];
  __shared__ Pack<float, kGroup> accumulators[kRows][kWarp];
  const auto row = [&](int r) { return reinterpret_cast<T*>(staged) + r * width; };

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (x.column(i) < width) store(row(r) + x.column(i), x.at[r][i]);
    }
  }
  __syncthreads();
  float sums[kRows] = {};
#pragma unroll 4
  for (int column = threadIdx.x; column < width; column += kLanes) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float value = row(r)[column];
      sums[r] += value * value;
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    accumulators[r][threadIdx.x / kGroup].at[threadIdx.x % kGroup] = sums[r];
  }
  __syncthreads();
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Pack<float, kGroup> four = accumulators[r][lane_id()];
    sums[r] = four.at[0] + four.at[1] + four.at[2] + four.at[3];
  }
  return __shfl_sync(kAllLanes, warp_sums(sums), lane_id() % kRows * (kWarp / kRows));
}

}  // namespace samebits::mean_square
