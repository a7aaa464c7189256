// The forward's Hopper kernels. They have a file of their own, to be compiled beside the others.
#include "dispatch.cuh"
#include "vendor/attention/hopper_forward.cuh"

namespace samebits::hopper {

bool is_current_device() { return has_wgmma(); }

void run_forward(const Attention& job, const Hiding& hiding, void* stream) {
  dispatch_op(job, hiding, [&](const auto& op) { forward(op, stream); });
}

}  // namespace samebits::hopper
