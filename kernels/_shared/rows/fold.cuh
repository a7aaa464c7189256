// The last step of a gradient that is a sum over many rows: adds up the Wide partial sums that a
// fused backward has left in slots, and rounds once. The order follows from the shapes and indices
// alone, and there are no atomics.
#pragma once

#include <algorithm>

#include "../core/warp.cuh"
#include "batch.h"

namespace samebits {

// One gradient. Its slots are rows of `partials`, as wide as `out`.
struct Fold {
  const void* partials;
  Batch out;
  int rows;
  // With no offsets, the one row is the sum of the first `count` slots. Otherwise row r is the sum
  // of slots w + r, over the windows w of `count` entries that meet its entries. Those begin at
  // offsets[r] * batches.
  const int* offsets;
  int count;
  int batches;
};

namespace folding {

constexpr int kThreads = 512;
constexpr int kFewRows = 64;

template <int kJobs>
struct Jobs {
  Fold of[kJobs];
};

// grid.y is the job. A block takes blockDim.x columns of one row. Its blockDim.y slices take that
// row's slots in turn, and are then added in order.
template <typename T, int kJobs>
__global__ void __launch_bounds__(kThreads, 2) fold(const __grid_constant__ Jobs<kJobs> jobs) {
  __shared__ Wide<T> sums[kThreads];
  const Fold& job = jobs.of[blockIdx.y];
  const int64_t width = job.out.width;
  const unsigned strips = ceil_div(width, blockDim.x);
  const int row = blockIdx.x / strips;
  const int64_t column = int64_t{blockIdx.x % strips} * blockDim.x + threadIdx.x;
  if (row >= job.rows) return;

  int first = 0, last = job.count - 1;
  if (job.offsets) {
    const int begin = job.offsets[row] * job.batches, end = job.offsets[row + 1] * job.batches;
    first = begin / job.count + row;
    last = begin < end ? (end - 1) / job.count + row : -1;
  }
  Wide<T> sum = 0;
  if (column < width) {
#pragma unroll 8
    for (int slot = first + threadIdx.y; slot <= last; slot += blockDim.y) {
      sum += static_cast<const Wide<T>*>(job.partials)[slot * width + column];
    }
  }
  sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || column >= width) return;
  for (int slice = 1; slice < blockDim.y; ++slice) sum += sums[slice * blockDim.x + threadIdx.x];
  job.out.line<T>(0, row)[column] = static_cast<T>(sum);
}

}  // namespace folding

// In one launch. The jobs have one width, which is not 0, and the first has the most rows.
template <typename T, typename... Folds>
void fold_all(cudaStream_t stream, const Fold& first, const Folds&... others) {
  using namespace folding;
  constexpr int kJobs = 1 + sizeof...(others);
  // A few rows have many slots each, and many rows have few.
  const int slices = first.rows <= kFewRows ? kThreads / kWarp : 1;
  const dim3 block(kThreads / slices, slices);
  const int64_t blocks = std::max(first.rows, 1) * ceil_div(first.out.width, block.x);
  if (blocks > INT_MAX) throw BadArgument("the table is too large for one launch");
  fold<T, kJobs><<<dim3(blocks, kJobs), block, 0, stream>>>(Jobs<kJobs>{{first, others...}});
  check_launch("fold");
}

}  // namespace samebits
