// Picks the backward's element type, access width and size, lays out the scratch, and launches.
#include "modulate_backward.cuh"

namespace samebits::cuda {

void backward(const Modulated& job, const ModulatedGradients& grads, const Allocate& scratch,
              void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const int64_t width = job.x.width;
  Windows windows(job.index, job.batches, modulation::kWindows);
  const int64_t slot_bytes = width * wide_bytes(job.dtype);
  char* of_shift =
      windows.sort(scratch, (2 * windows.slots() + windows.count) * slot_bytes, stream);
  char* of_scale = of_shift + windows.slots() * slot_bytes;
  char* of_weight = of_scale + windows.slots() * slot_bytes;

  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto launch = [&](auto packed) {
      auto kernel = modulation::backward<T, packed(), kMaxWidth / kColumns>;
      if constexpr (packed()) {
        if (width <= kUsualWidth) kernel = modulation::backward<T, true, kUsualWidth / kColumns>;
      }
      const modulation::Partials partials{slots_at(of_shift, width), slots_at(of_scale, width),
                                          slots_at(of_weight, width)};
      const unsigned threads = ceil_div(width, kColumns * kWarp) * kWarp;
      kernel<<<windows.count, threads, 0, stream>>>(job, grads, windows, partials);
    };
    if (windows.count) {
      dispatch_packed<T, kColumns>(launch, grads.out, job.x, job.weight, job.scale, grads.x);
    }
    fold_all<T>(stream, windows.by_row(of_shift, grads.shift),
                windows.by_row(of_scale, grads.scale),
                Fold{of_weight, grads.weight, 1, nullptr, windows.count});
  });
}

}  // namespace samebits::cuda
