// A group's mean and rstd with the bytes of torch's CUDA GroupNorm:
//
//   1. Chain t of 512 runs Welford's update over the group's elements t, t + 512, ...
//   2. Each 32 chains merge at distances 16 to 1, and the 16 results likewise.
//   3. rstd = rsqrtf(m2 / count + eps), where eps is rounded to T.
//
// torch gives a group to one block. Here a block has 128 chains, so that 32 groups fill a GPU. A
// chain is serial, so its elements come through a ring in shared memory, far ahead of their use,
// and its division by the count is two products.
#pragma once

#include <cuda_pipeline.h>

#include "norm.h"
#include "vendor/core/warp.cuh"

namespace samebits::moments {

constexpr int kThreads = 128;
constexpr int kStages = 4;

// m2 is the sum of the squared distances from the mean.
struct alignas(16) Moments {
  float mean, m2, count;

  __device__ __forceinline__ void add(float value, float new_count) {
    const float delta = value - mean;
    mean += delta / new_count;
    m2 = fmaf(delta, value - mean, m2);
    count = new_count;
  }

  __device__ __forceinline__ void merge(const Moments& upper) {
    if (count == 0) {
      *this = upper;
    } else if (upper.count != 0) {
      const float delta = upper.mean - mean, share = upper.count / (count + upper.count);
      mean = fmaf(delta, share, mean);
      m2 = fmaf(delta * delta * count, share, m2 + upper.m2);
      count += upper.count;
    }
  }

  // Lane 0 gets those of the whole warp.
  __device__ __forceinline__ void merge_lanes() {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const auto upper = [=](float own) { return __shfl_down_sync(kAllLanes, own, distance); };
      merge({upper(mean), upper(m2), upper(count)});
    }
  }
};
static_assert(sizeof(Moments) * (kChains / kWarp) == kScratchOfGroup * sizeof(float));

// 1 / n to 47 bits. A float over a whole n <= 2^20 is at least 2^-45 of itself away from every tie
// between two floats, so `times` rounds as the division does, unless it underflows or overflows.
struct alignas(8) Reciprocal {
  static constexpr int64_t kMaxCount = 1 << 20;
  // The distance of a float from a mean of this size is zero, or too large to underflow.
  static constexpr float kMinMean = 0x1p-56f;

  float high, low;

  static __device__ __forceinline__ Reciprocal of(float n) {
    const float high = __frcp_rn(n);
    return {high, fmaf(-n, high, 1) * high};
  }

  __device__ __forceinline__ float times(float value) const {
    return fmaf(value, high, value * low);
  }
};

// The next steps of a block's chains.
template <typename T>
struct alignas(16) Stage {
  static constexpr int kSteps = 128 / sizeof(T);

  T values[kSteps][kThreads];
  Reciprocal reciprocals[kSteps];

  // `from` is the first element of the block's first chain.
  __device__ __forceinline__ void fetch(const T* from, int first_step) {
    constexpr int N = kPackSize<T>, kPacks = kThreads / N, kStepsAtOnce = kThreads / kPacks;
    const int step = threadIdx.x / kPacks, chain = threadIdx.x % kPacks * N;
    from += int64_t{first_step + step} * kChains + chain;
#pragma unroll
    for (int i = 0; i < kSteps; i += kStepsAtOnce) {
      __pipeline_memcpy_async(&values[step + i][chain], from + i * kChains, sizeof(Pack<T, N>));
    }
    if (threadIdx.x < kSteps)
      reciprocals[threadIdx.x] = Reciprocal::of(first_step + threadIdx.x + 1);
  }

  __device__ __forceinline__ void add_to(Moments& chain) const {
    float mean = chain.mean, m2 = chain.m2, least = INFINITY;
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const float value = values[i][threadIdx.x], delta = value - mean;
      // The first element is divided by 1, which is exact at any size.
      if (i > 0 || chain.count > 0) least = fminf(least, fabsf(mean));
      mean += reciprocals[i].times(delta);
      m2 = fmaf(delta, value - mean, m2);
    }
    if (least >= Reciprocal::kMinMean && isfinite(m2)) {
      chain = {mean, m2, chain.count + kSteps};
    } else {
#pragma unroll 4
      for (int i = 0; i < kSteps; ++i) chain.add(values[i][threadIdx.x], chain.count + 1);
    }
  }
};

// Leaves the moments of each 32 chains. The first `stages` stages go through the ring.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    run_chains(const T* x, int64_t size, int stages, Moments* of_warps) {
  extern __shared__ uint4 shared[];
  Stage<T>* ring = reinterpret_cast<Stage<T>*>(shared);
  constexpr int kBlocks = kChains / kThreads, kSteps = Stage<T>::kSteps;
  const T* group = x + blockIdx.x / kBlocks * size;
  const int first_chain = blockIdx.x % kBlocks * kThreads;

  const auto fetch = [&](int stage) {
    if (stage < stages) ring[stage % kStages].fetch(group + first_chain, stage * kSteps);
    __pipeline_commit();
  };
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage);
  Moments chain{};
  for (int stage = 0; stage < stages; ++stage) {
    __pipeline_wait_prior(kStages - 2);
    __syncthreads();
    fetch(stage + kStages - 1);
    ring[stage % kStages].add_to(chain);
  }

  const int chains = size < kChains ? kWarp : kChains, own = first_chain + threadIdx.x;
  if (own < chains) {
    int64_t step = stages * kSteps;
#pragma unroll 8
    for (int64_t at = step * chains + own; at < size; at += chains) chain.add(group[at], ++step);
  }
  chain.merge_lanes();
  if (lane_id() == 0) of_warps[int64_t{blockIdx.x} * (kThreads / kWarp) + warp_id()] = chain;
}

// A warp finishes one group: scale = rstd * weight, shift = bias - scale * mean, with no FMA.
template <typename T>
__global__ void __launch_bounds__(kWarp)
    finish(const Norm job, const Moments* of_warps, Affine* affines) {
  constexpr int kWarps = kChains / kWarp;
  Moments all = lane_id() < kWarps ? of_warps[int64_t{blockIdx.x} * kWarps + lane_id()] : Moments{};
  all.merge_lanes();
  const auto stored = [&](float value) {
    return __shfl_sync(kAllLanes, job.rounds_moments ? float(T(value)) : value, 0);
  };
  const float eps = T(float(job.eps));
  const float mean = stored(all.mean), rstd = stored(rsqrtf(all.m2 / all.count + eps));

  const T *weight = static_cast<const T*>(job.weight), *bias = static_cast<const T*>(job.bias);
  const int64_t channels = job.extent.channels / job.groups;
  for (int64_t i = lane_id(); i < channels; i += kWarp) {
    const int64_t channel = blockIdx.x % job.groups * channels + i;
    const float scale = weight ? rstd * float(weight[channel]) : rstd;
    affines[blockIdx.x * channels + i] = {scale, (bias ? float(bias[channel]) : 0) - scale * mean};
  }
}

}  // namespace samebits::moments
