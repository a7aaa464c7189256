// The forward's portable kernels. They have a file of their own, to be compiled beside the others.
#include "dispatch.cuh"
#include "vendor/attention/portable_forward.cuh"

namespace samebits::portable {

void run_forward(const Attention& job, const Hiding& hiding, void* stream) {
  dispatch_op(job, hiding, [&](const auto& op) { forward_in_strips<1>(op, stream); });
}

}  // namespace samebits::portable
