// What a warp needs to stream rows: its place in the grid, and the widest access a layout allows.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <stdexcept>
#include <string>

#include "pack.h"

namespace samebits {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarp; }

// The shuffle shows the compiler that branches on this value keep the warp together.
__device__ __forceinline__ int warp_id() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

// Whether every pack of a row of `width` elements is whole and aligned.
template <typename T>
bool is_packed(const Matrix& matrix, int64_t width) {
  return matrix.column_stride == 1 && width % kPackSize<T> == 0 &&
         matrix.row_stride % kPackSize<T> == 0 &&
         reinterpret_cast<uintptr_t>(matrix.data) % sizeof(Pack<T, kPackSize<T>>) == 0;
}

template <typename T, int N>
__device__ __forceinline__ Pack<float, N> widen(Word<T, N> word) {
  return convert<float>(same_bits<Pack<T, N>>(word));
}

// A warp's share of a job made of tasks over rows of `width` elements: one task, and one strip of
// kWarp packs of N. Neighbouring warps take neighbouring strips, so that together they move whole
// rows. Only grid.x is used, the one axis that goes past 65,535.
template <int N, int kWarpsPerBlock>
struct Strip {
  int64_t task;
  int64_t column;
  bool in_row;  // Lanes past the row's end stay for the warp's shuffles.

  __device__ __forceinline__ explicit Strip(int64_t width) {
    const uint32_t strips = ceil_div(width, kWarp * N);
    const uint32_t warp = blockIdx.x * kWarpsPerBlock + warp_id();
    task = warp / strips;
    column = (int64_t{warp % strips} * kWarp + lane_id()) * N;
    in_row = column < width;
  }

  static unsigned blocks(int64_t tasks, int64_t width) {
    const int64_t warps = tasks * ceil_div(width, kWarp * N);
    if (warps > INT_MAX) throw BadArgument("the tensors are too large for one launch");
    return ceil_div(warps, kWarpsPerBlock);
  }
};

inline void check_launch(const char* kernel) {
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error at ") + kernel + ": " +
                             cudaGetErrorString(error));
  }
}

}  // namespace samebits
