// A modulated norm with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/batch.h"
#include "vendor/rows/row_index.h"

namespace samebits {

// What the forward and the backward both read.
struct Modulated {
  Dtype dtype;
  int64_t batches;
  RowIndex index;
  Batch x, weight, scale;
  float eps;
};

struct ModulatedGradients {
  Batch out, x, weight, shift, scale;  // The first is read, and the others are written.
};

// These check the indices on the device. `stream` is a cudaStream_t.
namespace cuda {
void forward(const Modulated& job, const Batch& shift, const Batch& out, void* stream);
void backward(const Modulated& job, const ModulatedGradients& grads, const Allocate& scratch,
              void* stream);
}  // namespace cuda

}  // namespace samebits
