// Turns a weight of (outputs, channels, taps) into one of (outputs, taps, channels), on any GPU.
//
// The first `skipped` taps are left out, since they meet only zeros. Where such a product would be
// NaN, the channel's other taps become NaN. A block takes some channels of one output.
#pragma once

#include "job.h"
#include "vendor/core/warp.cuh"

namespace samebits::weights {

constexpr int kThreads = 128;

template <typename T>
__global__ void __launch_bounds__(kThreads) arrange(const Arrangement job) {
  __shared__ T staged[kThreads * kMostTaps];
  const unsigned strips = ceil_div(job.channels, kThreads);
  const int64_t output = blockIdx.x / strips;
  const int first = blockIdx.x % strips * kThreads, count = min(job.channels - first, kThreads);
  const T* from = static_cast<const T*>(job.weight) + (output * job.channels + first) * job.taps;
#pragma unroll 9
  for (int i = threadIdx.x; i < count * job.taps; i += kThreads) staged[i] = from[i];
  __syncthreads();
  if (threadIdx.x >= count) return;

  const T* own = staged + threadIdx.x * job.taps;
  float zero = 0;
  for (int tap = 0; tap < job.skipped; ++tap) zero += 0 * float(own[tap]);
  const int kept = job.taps - job.skipped;
  T* to = static_cast<T*>(job.out) + output * kept * job.channels + first + threadIdx.x;
  for (int tap = 0; tap < kept; ++tap) {
    to[tap * job.channels] = isnan(zero) ? T(zero) : own[job.skipped + tap];
  }
}

}  // namespace samebits::weights
