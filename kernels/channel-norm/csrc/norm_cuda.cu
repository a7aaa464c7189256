// Picks the kernel's element type and norm, and launches.
#include "pixels.cuh"

namespace samebits::cuda {

void run(const Job& job, void* stream) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel = job.norm == Norm::kL2    ? pixels::run<T, Norm::kL2>
                        : job.norm == Norm::kRms ? pixels::run<T, Norm::kRms>
                                                 : pixels::run<T, Norm::kNone>;
    const unsigned blocks = ceil_div(job.pixels, pixels::Tile<T>(job.channels).pixels());
    kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job);
  });
  check_launch("channel_norm");
}

}  // namespace samebits::cuda
