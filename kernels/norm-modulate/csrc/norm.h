// A modulated norm with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/modulation.h"

namespace samebits {

enum class Norm { kLayer, kRms, kDiffusersRms, kFloatRms };

// Whether ATen's mean of such rows adds in the order of mean_square.cuh. It shares a row out to
// more lanes if there are few rows or the row is very wide, and takes a narrow one an element at a
// time.
inline bool mean_has_our_order(int64_t rows, int64_t width) {
  constexpr int kNarrowest = 128, kWidest = 8160, kFewestRows = 16;
  return width == kNarrowest || (kNarrowest < width && width <= kWidest && rows >= kFewestRows);
}

// A Batch that has no data is absent.
struct ModulatedNorm {
  Dtype dtype;
  Rows rows;
  Batch x, weight, bias;
  Modulation shift, scale;
  Norm norm;
  float eps;
  bool add_one, round_once;
  bool rounds_norm;     // With round_once, only the norm is in float. kFloatRms is kRms with both.
  bool merges_by_step;  // As layer_norm.cuh says, the running torch decides that.
};

// The first two are read, and the others written, if they have data. `residual` is what x gets from
// its other uses, and is added to its gradient.
struct NormGradients {
  Batch out, residual, x, weight, bias, shift, scale, shift_table, scale_table;
};

// `stream` is a cudaStream_t.
namespace cuda {
void forward(const ModulatedNorm& job, const Batch& out, void* stream);
void backward(const ModulatedNorm& job, const NormGradients& grads, const Allocate& scratch,
              void* stream);
}  // namespace cuda

}  // namespace samebits
