// The backward's Hopper kernels. They have a file of their own, to be compiled beside the others.
#include "dispatch.cuh"
#include "vendor/attention/hopper_backward.cuh"

namespace samebits::hopper {

void run_backward(const Attention& job, const Hiding& hiding, const Gradients& grads,
                  void* stream) {
  dispatch_op(job, hiding, [&](const auto& op) { backward(op, grads, stream); });
}

}  // namespace samebits::hopper
