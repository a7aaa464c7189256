// Threads take ranges of the packets of all samples, and add their sums into the digests.
#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "digest.h"

namespace samebits::cpu {

void digest(const Digest& job) {
  constexpr int64_t kPacketsWorthAThread = 1 << 14;
  const Samples& samples = job.samples;
  const int64_t packets = samples.packets();
  std::fill_n(job.out, samples.count, 0);
  samples.with_load_size([&](auto size) {
    const auto add_range = [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin / packets; sample * packets < end; ++sample) {
        const int64_t first = sample * packets, stop = std::min(end - first, packets);
        uint64_t sum = 0;
        for (int64_t i = std::max<int64_t>(begin - first, 0); i < stop; ++i) {
          sum += job.term(samples.packet<decltype(size)::value>(sample, i), i);
        }
        __atomic_fetch_add(job.out + sample, sum, __ATOMIC_RELAXED);
      }
    };
    torch::stable::parallel_for(0, samples.count * packets, kPacketsWorthAThread, add_range);
  });
}

}  // namespace samebits::cpu
