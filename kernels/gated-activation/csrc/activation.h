// An activation with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/modulation.h"

namespace samebits {

enum class Activation { kSilu, kGeluTanh };

struct Activated {
  Dtype dtype;
  Rows rows;
  Batch x, value;  // Without data, there is no product.
  Activation activation;
};

// The first is read. The others are written, if they have data.
struct ActivatedGradients {
  Batch out, x, value;
};

// `stream` is a cudaStream_t.
namespace cuda {
void forward(const Activated& job, const Batch& prefix, const Batch& out, void* stream);
void backward(const Activated& job, const ActivatedGradients& grads, void* stream);
}  // namespace cuda

}  // namespace samebits
