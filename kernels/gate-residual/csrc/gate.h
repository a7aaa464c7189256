// A gated residual with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/modulation.h"

namespace samebits {

struct Gated {
  Dtype dtype;
  Rows rows;
  Batch y;  // The backward has it only if the gate's gradient is wanted.
  Modulation gate;
  bool round_once;
};

// The first is read. The others are written, if they have data.
struct GatedGradients {
  Batch out, y, gate, table;
};

// `stream` is a cudaStream_t.
namespace cuda {
void forward(const Gated& job, const Batch& residual, const Batch& out, void* stream);
void backward(const Gated& job, const GatedGradients& grads, const Allocate& scratch, void* stream);
}  // namespace cuda

}  // namespace samebits
