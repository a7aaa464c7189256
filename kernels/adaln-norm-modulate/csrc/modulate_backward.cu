// Picks the backward's element type, access width and size, lays out the scratch, and launches.
#include "modulate_backward.cuh"

namespace samebits::cuda {
namespace {

using modulation::kColumns;

int64_t slot_bytes(const Modulated& job) { return job.x.width * wide_bytes(job.dtype); }

int64_t partial_bytes(const Modulated& job, const Windows& windows) {
  return (2 * windows.slots() + windows.count) * slot_bytes(job);
}

}  // namespace

int64_t scratch_bytes(const Modulated& job) {
  const Windows windows(job.index, job.batches, modulation::kWindows);
  return windows.scratch_bytes(partial_bytes(job, windows));
}

void backward(const Modulated& job, const ModulatedGradients& grads, void* scratch, void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const int64_t width = job.x.width;
  Windows windows(job.index, job.batches, modulation::kWindows);
  char* of_shift = static_cast<char*>(scratch);
  char* of_scale = of_shift + windows.slots() * slot_bytes(job);
  char* of_weight = of_scale + windows.slots() * slot_bytes(job);
  windows.sort(of_shift, partial_bytes(job, windows), stream);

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
