// A lane's share of a head, which is the same in the forward and the backward.
//
// A warp takes one head at a time. In the usual case, heads of up to 128 packed channels, lane t
// holds channels 4t to 4t + 3: it is lane t of torch's norm, whose other warps would add zeros.
// In the general case it is lane t of each of those four warps, and moves an element at a time.
#pragma once

#include "qk.h"
#include "vendor/rows/rms_norm.cuh"

namespace samebits::qk {

template <typename Element, bool kUsual>
struct Lane {
  using T = Element;
  static constexpr bool kPacked = kUsual;
  static constexpr int kGroups = kUsual ? 1 : rms_norm::kParts;
  using Group = Pack<T, kGroup>;

  static __device__ __forceinline__ int channel(int group) {
    return (group * kWarp + lane_id()) * kGroup;
  }

  template <bool kStreamed>
  static __device__ __forceinline__ void read(Group (&groups)[kGroups], const Line<T>& head) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      groups[i] = head.template read<kGroup, kPacked, kStreamed>(channel(i));
    }
  }

  // results[k] = finish(the sum of parts[k] over the head, in torch's order)
  template <typename W, int K, typename F>
  static __device__ __forceinline__ void reduce(W (&results)[K], W (&parts)[K][kGroups], F finish) {
    if constexpr (kUsual) {
#pragma unroll
      for (int k = 0; k < K; ++k) results[k] = parts[k][0];
      rms_norm::broadcast(results, finish(rms_norm::warp_sums(results)));
    } else {
#pragma unroll
      for (int k = 0; k < K; ++k) {
        for (W& part : parts[k]) part = rms_norm::warp_sum(part);
        results[k] = finish(rms_norm::combine(parts[k]));
      }
    }
  }

  // For each rotated channel of this lane, the value that the warp holds for its partner.
  static __device__ __forceinline__ void exchange(Group (&partners)[kGroups],
                                                  const Group (&own)[kGroups],
                                                  const QueryKey& job) {
    if constexpr (kUsual) {
      auto words = same_bits<Pack<uint32_t, sizeof(Group) / 4>>(own[0]);
      const int from = job.partner(channel(0)) / kGroup;
#pragma unroll
      for (uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, from);
      partners[0] = same_bits<Group>(words);
    } else {
      extern __shared__ float4 heads[];
      T* head = reinterpret_cast<T*>(heads) + threadIdx.x / kWarp * kMaxHeadSize;
      __syncwarp();
      for (int i = 0; i < kGroups; ++i) store(head + channel(i), own[i]);
      __syncwarp();
      for (int i = 0; i < kGroups; ++i) {
        for (int j = 0; j < kGroup; ++j) partners[i].at[j] = head[job.partner(channel(i) + j)];
      }
    }
  }

  static constexpr int exchange_bytes(int warps) {
    return kUsual ? 0 : warps * kMaxHeadSize * sizeof(T);
  }

  // A group's cosines, and the sines that multiply its partners, sign included. The backward is
  // the transpose, so it takes the sines from the partners' columns.
  struct Angles {
    Group cos, sin;
  };

  template <bool kBackward>
  static __device__ __forceinline__ Angles angles(const QueryKey& job, int position, int group) {
    const int first = channel(group);
    const Line<float> sines = job.sin.line<float>(0, position);
    Pack<float, kGroup> sin{};
    if constexpr (kUsual) {
      sin = sines.read<kGroup, true>(kBackward ? job.partner(first) : first);
    }
#pragma unroll
    for (int j = 0; j < kGroup; ++j) {
      const int c = first + j;
      if (!kUsual && c < sines.width) sin.at[j] = sines[kBackward ? job.partner(c) : c];
      if ((c < job.pairs()) != kBackward) sin.at[j] = -sin.at[j];
    }
    const auto cos = samebits::read<float, kGroup, kPacked>(job.cos, 0, position, first);
    return {convert<T>(cos), convert<T>(sin)};
  }

  // `turned` in the group's rotated channels, and `plain` in those that pass through.
  template <typename V>
  static __device__ __forceinline__ Pack<V, kGroup> choose(const QueryKey& job, int group,
                                                           Pack<V, kGroup> turned,
                                                           const Pack<V, kGroup>& plain) {
    if constexpr (kUsual) {
      if (channel(group) >= 2 * job.pairs()) turned = plain;
    } else {
      for (int j = 0; j < kGroup; ++j) {
        if (channel(group) + j >= 2 * job.pairs()) turned.at[j] = plain.at[j];
      }
    }
    return turned;
  }
};

}  // namespace samebits::qk
