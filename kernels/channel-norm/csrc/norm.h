// The op's job with its arguments checked, and the function that runs it on a GPU.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

enum class Norm { kNone, kL2, kRms };

// A row of a block's threads has a whole pixel, 16 bytes to a thread.
constexpr int kThreads = 256;

// How torch deals a pixel's channels to the threads that sum their squares.
//
// The channels are cut into `parts`, whose sums are added in order. For each, `lanes` threads keep
// four sums apiece. Those of a lane take neighbouring channels if `in_fours`, and else neighbouring
// lanes do. A lane adds its four in order, and the lanes fold at distances lanes / 2 to 1.
struct Order {
  int lanes, parts;
  bool in_fours;
};

// Maps whose channels are last, and whose pixels follow each other at one distance.
struct Pixels {
  void* data;
  int64_t pitch;
};

// Maps whose channels are last, with any strides for the samples, frames, rows and columns.
struct Window {
  void* data;
  int64_t strides[4];
};

// Whatever has no data is left out.
struct Job {
  Dtype dtype;
  int channels;
  uint32_t pixels, sizes[4];
  Pixels x, residual, sum;
  const void *bias, *residual_bias, *weight;
  Window out;
  Norm norm;
  Order order;
  float eps, factor;  // The factor is L2's scale, or what makes a mean of RMS's sum.
  bool silu, upsample;
};

// `stream` is a cudaStream_t.
namespace cuda {
void run(const Job& job, void* stream);
}

}  // namespace samebits
