// A modulated norm with its arguments checked, and the functions that run it on each device.
#pragma once

#include "vendor/rows/batch.h"
#include "vendor/rows/row_index.h"

namespace samebits {

constexpr int64_t kMaxWidth = 8192;  // A block keeps a whole row in its registers.
// The kernels for rows up to this wide hold fewer of them in registers, and so run more threads.
constexpr int kUsualWidth = 6144;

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

template <typename Value>
SAMEBITS_INLINE Value modulate(const Value& normed, const Value& one, const Value& scale,
                               const Value& shift) {
  return normed * (one + scale) + shift;
}

// These take indices that are known to be in range.
namespace cpu {
// `out` holds the norm of x already.
void modulate_in_place(const Modulated& job, const Batch& shift, const Batch& out);
void backward(const Modulated& job, const ModulatedGradients& grads);
}  // namespace cpu

// These check the indices on the device. `stream` is a cudaStream_t.
namespace cuda {
void forward(const Modulated& job, const Batch& shift, const Batch& out, void* stream);
int64_t scratch_bytes(const Modulated& job);
void backward(const Modulated& job, const ModulatedGradients& grads, void* scratch, void* stream);
}  // namespace cuda

}  // namespace samebits
