// out[b, c, r] = x[b, r, c]
//
// A block passes a square of 64 x 64 through shared memory, so that a warp reads along a row of x
// and writes along a row of out. A thread moves single elements, since a row's length is any, and
// has all 16 of its loads in flight at once.
#include "transpose.h"
#include "vendor/core/warp.cuh"

namespace samebits::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLines = kThreads / kTile;  // Of the square, in one step.
constexpr int kSteps = kTile / kLines;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    transpose_tiles(const Transposition job, unsigned row_tiles, unsigned column_tiles) {
  // A row is an odd number of words long, so a column lies in as many banks as it can.
  __shared__ T tile[kTile][kTile + 4 / sizeof(T)];
  const int along = threadIdx.x % kTile, line = threadIdx.x / kTile;
  const int64_t column = int64_t{blockIdx.x % column_tiles} * kTile;
  const int64_t row = int64_t{blockIdx.x / column_tiles % row_tiles} * kTile;
  const int64_t sample = blockIdx.x / column_tiles / row_tiles;
  const int rows = min(job.rows - row, int64_t{kTile});
  const int columns = min(job.columns - column, int64_t{kTile});

  const T* source = job.source<T>(sample, row + line, column + along);
  T values[kSteps] = {};
#pragma unroll
  for (int step = 0; step < kSteps; ++step, source += kLines * job.x.row_stride) {
    if (along < columns && line + step * kLines < rows) values[step] = *source;
  }
#pragma unroll
  for (int step = 0; step < kSteps; ++step) tile[line + step * kLines][along] = values[step];
  __syncthreads();

  T* target = job.target<T>(sample, row + along, column + line);
#pragma unroll
  for (int step = 0; step < kSteps; ++step, target += kLines * job.rows) {
    if (along < rows && line + step * kLines < columns) *target = tile[along][line + step * kLines];
  }
}

}  // namespace

void transpose(const Transposition& job, void* stream) {
  const unsigned row_tiles = ceil_div(job.rows, kTile), column_tiles = ceil_div(job.columns, kTile);
  const auto kernel =
      job.dtype == Dtype::kFloat32 ? transpose_tiles<uint32_t> : transpose_tiles<uint16_t>;
  kernel<<<job.batch * row_tiles * column_tiles, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      job, row_tiles, column_tiles);
  check_launch("transpose");
}

}  // namespace samebits::cuda
