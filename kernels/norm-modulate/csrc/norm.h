// A modulated norm with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/modulation.h"

namespace samebits {

constexpr int64_t kWidest = 8192;

enum class Norm { kLayer, kRms, kDiffusersRms };

// A Batch that has no data is absent.
struct ModulatedNorm {
  Dtype dtype;
  Rows rows;
  Batch x, weight, bias;
  Modulation shift, scale;
  Norm norm;
  float eps;
  bool add_one, round_once;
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
