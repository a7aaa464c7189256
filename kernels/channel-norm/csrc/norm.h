// The op's job with its arguments checked, and the function that runs it on a GPU.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

enum class Norm { kNone, kL2, kRms };

// A row of a block's threads has a whole pixel, 16 bytes to a thread.
constexpr int kThreads = 256;

// How torch deals a pixel's channels to the threads that sum their squares.
//
// The channels are cut into `parts`, whose sums are added in order. For each, `blocks` of `lanes`
// threads keep four sums apiece. Those of a thread take neighbouring channels if `in_fours`, and
// else neighbouring threads do. A thread adds its four in order, and a block's lanes fold at
// distances lanes / 2 to 1. The blocks' sums are dealt to the lanes in turn, which fold again.
struct Order {
  int lanes, blocks, parts;
  bool in_fours;
};

// The result's frames are `front` copies of x's first, those of `before`, x's own, and then copies
// of its last. Each has `margin` more pixels on every side, which repeat or mirror its edge.
struct Frames {
  int frames, height, width;  // Of x.
  int out_frames, out_height, out_width;
  int front, before, margin;
  bool reflect, upsample;
};

// All maps are dense, with their channels last. Whatever is null is left out.
struct Job {
  Dtype dtype;
  int channels, pixels;  // Of the result.
  Frames frames;
  const void *x, *bias, *residual, *residual_bias, *weight, *before;
  void *out, *sum;
  Norm norm;
  Order order;
  float eps, factor;  // The factor is L2's scale, or what makes a mean of RMS's sum.
  bool silu;
};

// `stream` is a cudaStream_t.
namespace cuda {
void run(const Job& job, void* stream);
}

}  // namespace samebits
