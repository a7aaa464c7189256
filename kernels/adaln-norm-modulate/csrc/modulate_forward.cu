// Picks the forward's element type, access width and size, and launches. The backward has a file of
// its own, so that a first load compiles the two side by side.
#include "modulate_forward.cuh"

namespace samebits::cuda {

using rms_norm::kLanes;

void forward(const Modulated& job, const Batch& shift, const Batch& out, void* stream) {
  const unsigned blocks = Strip<1, 1>::blocks(job.batches * job.index.positions, kWarp);
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto launch = [&](auto packed) {
      auto kernel = modulation::forward<T, packed(), kMaxWidth / kLanes / kGroup>;
      if constexpr (packed()) {
        if (out.width <= kUsualWidth)
          kernel = modulation::forward<T, true, kUsualWidth / kLanes / kGroup>;
      }
      kernel<<<blocks, kLanes, 0, static_cast<cudaStream_t>(stream)>>>(job, shift, out);
    };
    dispatch_packed<T, kGroup>(launch, job.x, job.weight, job.scale, shift, out);
  });
  check_launch("norm_modulate");
}

}  // namespace samebits::cuda
