// The op's jobs with their arguments checked, and the functions that run them on a GPU.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

// The taps along the height, and along the width.
constexpr int kSide = 3;
constexpr int kMostTaps = kSide * kSide * kSide;
// The output channels of the narrowest tile, which alone takes a number that 8 does not divide.
constexpr int kNarrowest = 16;

// Dense maps of (samples, frames, height, width, channels).
struct Video {
  void* data;
  int samples, frames, height, width, channels;
};

// The input's frames are `front` of zeros, those of `before`, those of `x`, and then zeros again.
struct Job {
  Dtype dtype;
  Video x, before, out;
  const void* weight;           // (out.channels, depth, kSide, kSide, x.channels)
  const void *bias, *residual;  // Each may be null. The residual is like `out`.
  int depth, front;
  int margin;     // Of zeros around each frame, 0 or 1.
  bool upsample;  // Each pixel stands for two by two. The margin is then 1.
  int chunk;      // The bytes of a pixel that are summed over all taps before the next: 64 or 128.
  bool channels_first;  // Of `out`, in half floats and a width that 4 divides.
};

struct Arrangement {
  Dtype dtype;
  const void* weight;
  void* out;
  int outputs, channels, taps, skipped;
};

// `stream` is a cudaStream_t.
namespace cuda {
void arrange(const Arrangement& job, void* stream);
void convolve(const Job& job, void* stream);
}  // namespace cuda

}  // namespace samebits
