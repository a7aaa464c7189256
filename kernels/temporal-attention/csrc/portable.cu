// The portable kernels.
#include "dispatch.cuh"
#include "vendor/attention/portable_backward.cuh"
#include "vendor/attention/portable_forward.cuh"

namespace samebits::portable {

void run_forward(const Job& job, void* stream) {
  dispatch_op(job, [&](const auto& op) { forward(op, stream); });
}

void run_backward(const Job& job, const Gradients& grads, void* stream) {
  dispatch_exact(job, [&](const auto& op) { backward(op, grads, stream); });
}

}  // namespace samebits::portable
