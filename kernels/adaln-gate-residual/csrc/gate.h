// A gated residual with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/batch.h"
#include "vendor/rows/row_index.h"

namespace samebits {

// What the forward and the backward both read.
struct Gated {
  Dtype dtype;
  int64_t batches;
  RowIndex index;
  Batch y, gate;
};

struct GatedGradients {
  Batch out, y, gate;  // The first is read, and the others are written.
};

// These check the indices on the device. `stream` is a cudaStream_t.
namespace cuda {
void forward(const Gated& gated, const Batch& residual, const Batch& out, void* stream);
void backward(const Gated& gated, const GatedGradients& grads, const Allocate& scratch,
              void* stream);
}  // namespace cuda

}  // namespace samebits
