// The op's job with its arguments checked, and the function that runs it on a Hopper GPU.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

// The taps along the height, and along the width.
constexpr int kSide = 3;

// Dense maps of (samples, frames, height, width, channels).
struct Video {
  void* data;
  int samples, frames, height, width, channels;
};

// The input's frames are `front` of zeros, those of `before`, those of `x`, and then zeros again.
struct Job {
  Dtype dtype;
  Video x, before, out;
  const void* weight;  // (out.channels, depth, kSide, kSide, x.channels)
  const void* bias;    // It may be null.
  int depth, front;
  int margin;     // Of zeros around each frame, 0 or 1.
  bool upsample;  // Each pixel stands for two by two. The margin is then 1.
  int chunk;      // The bytes of a pixel that are summed over all taps before the next: 64 or 128.
  int tune;
};

// `stream` is a cudaStream_t.
namespace cuda {
void convolve(const Job& job, void* stream);
}

}  // namespace samebits
