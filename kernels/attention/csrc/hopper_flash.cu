// The Hopper kernels with the flash backend's bytes. They have a file of their own, to be compiled
// beside the others.
#include "dispatch.cuh"
#include "flash.cuh"
#include "vendor/attention/hopper_forward.cuh"

namespace samebits::hopper {

void run_flash(const Attention& job, bool is_causal, void* stream) {
  dispatch_heads(job, [&](auto element, auto size) {
    using T = decltype(element);
    is_causal ? forward(FlashOp<T, size(), true>{{job}}, stream)
              : forward(FlashOp<T, size(), false>{{job}}, stream);
  });
}

}  // namespace samebits::hopper
