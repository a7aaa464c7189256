// The Hopper kernels.
#include "dispatch.cuh"
#include "vendor/attention/hopper_backward.cuh"
#include "vendor/attention/hopper_forward.cuh"

namespace samebits::hopper {

bool is_current_device() { return has_wgmma(); }

void run_forward(const Job& job, void* stream) {
  dispatch_op(job, [&](const auto& op) { forward(op, stream); });
}

void run_backward(const Job& job, const Gradients& grads, void* stream) {
  dispatch_exact(job, [&](const auto& op) { backward(op, grads, stream); });
}

}  // namespace samebits::hopper
