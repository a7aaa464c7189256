// The op's jobs with their arguments checked, and the functions that run them on a GPU.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

// A dense tensor of (samples, channels, pixels), whose shape and element type are kept elsewhere.
struct Maps {
  void* data;
  bool channels_last;
};

struct Extent {
  int64_t samples, channels, pixels;
};

// What a channel of a sample is multiplied by, and what is then added.
struct alignas(8) Affine {
  float scale, shift;
};

// torch deals a group's elements to this many threads, or to one warp if there are fewer elements.
constexpr int kChains = 512;
// The floats that `find_affines` needs for each group of each sample.
constexpr int kScratchOfGroup = kChains / 32 * 4;

struct Norm {
  Dtype dtype;
  Extent extent;
  int64_t groups;
  const void *x, *weight, *bias;  // x has its channels first. One of the others may be null.
  double eps;
  bool rounds_moments;
};

// Each part but `x` may be null.
struct Sum {
  Dtype dtype;
  Extent extent;
  Maps x, residual;
  const void *bias, *residual_bias;
};

// `stream` is a cudaStream_t.
namespace cuda {
void find_affines(const Norm& job, float* scratch, Affine* affines, void* stream);
void normalize(const Norm& job, const Affine* affines, bool silu, Maps out, void* stream);
// With a `width`, which is that of x, `out` has its channels last and each pixel two by two times.
void add(const Sum& job, int64_t width, Maps out, void* stream);
}  // namespace cuda

}  // namespace samebits
