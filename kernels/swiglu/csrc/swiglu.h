// A SwiGLU with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/batch.h"

namespace samebits {

// The two halves of a matrix's columns.
struct Halves {
  Batch value, gate;
};

struct SwiGlu {
  Dtype dtype;
  int64_t rows;
  Halves x;
};

// `stream` is a cudaStream_t.
namespace cuda {
void forward(const SwiGlu& job, const Batch& out, void* stream);
void backward(const SwiGlu& job, const Batch& grad, const Halves& x_grad, void* stream);
}  // namespace cuda

}  // namespace samebits
