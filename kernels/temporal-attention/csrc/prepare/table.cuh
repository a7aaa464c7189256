// The bias table of a policy.
//
// The times travel in the launch's arguments: nothing is copied from the host or kept between
// calls, so streams cannot disturb each other and a CUDA graph holds it all.
#pragma once

#include "../temporal.h"
#include "../vendor/attention/grid.cuh"

namespace samebits::prepare {

// Some neighbouring rows or columns of the table. Two of these fit the 4 KB of a launch.
struct Times {
  static constexpr int kMost = 224;
  int first, count, frames;  // `frames` counts those of the whole video.
  double at[kMost];
};

// A block takes a row, and a thread a column.
__global__ void fill_table(const __grid_constant__ Times rows,
                           const __grid_constant__ Times columns, const Curve curve, float* table) {
  const int u = rows.first + blockIdx.x, v = columns.first + threadIdx.x;
  table[int64_t{u} * (columns.frames + 1) + v] =
      u < rows.frames && v < columns.frames
          ? curve.bias(rows.at[blockIdx.x], columns.at[threadIdx.x])
          : 0;
}

}  // namespace samebits::prepare
