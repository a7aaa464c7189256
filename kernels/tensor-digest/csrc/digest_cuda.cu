// A block takes one chunk of one sample, and a thread 16 bytes of every 4 KiB of that. Blocks add
// their sums into the digest with an atomic, which for integers is exact in any order.
#include "digest.h"
#include "vendor/core/warp.cuh"

namespace samebits::cuda {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
constexpr int kLoadsInFlight = 4;  // Packets that a thread asks for before it hashes the first.
constexpr int kRound = kThreads * kLoadsInFlight;
constexpr int kChunk = 4 * kRound;  // 64 KiB.

template <int kLanes>
__device__ __forceinline__ uint64_t sum_over_lanes(uint64_t value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Thread 0 gets it.
__device__ __forceinline__ uint64_t sum_over_block(uint64_t value) {
  __shared__ uint64_t of_warps[kWarps];
  value = sum_over_lanes<kWarp>(value);
  if (lane_id() == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  return sum_over_lanes<kWarps>(of_warps[threadIdx.x % kWarps]);
}

template <int kLoadSize, bool kContiguous>
__global__ void __launch_bounds__(kThreads)
    add_chunks(const __grid_constant__ Digest job, uint32_t chunks) {
  const Samples& samples = job.samples;
  if constexpr (kContiguous) __builtin_assume(samples.rank == 1);
  const uint32_t sample = blockIdx.x / chunks;
  const int64_t begin = int64_t{blockIdx.x % chunks} * kChunk;
  const int64_t end = min(begin + kChunk, samples.packets());
  int64_t index = begin + threadIdx.x;
  uint64_t sum = 0;

  // Narrower loads are many for each packet already.
  if constexpr (kLoadSize == kPacketBytes) {
    const int rounds = (min(end, samples.bytes / kPacketBytes) - begin) / kRound;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round, index += kRound) {
      Packet packets[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        packets[i] = samples.whole_packet<kLoadSize>(sample, index + i * kThreads);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) sum += job.term(packets[i], index + i * kThreads);
    }
  }
#pragma unroll 1
  for (; index < end; index += kThreads) {
    sum += job.term(samples.packet<kLoadSize>(sample, index), index);
  }

  sum = sum_over_block(sum);
  if (threadIdx.x != 0) return;
  if (chunks == 1) {
    job.out[sample] = sum;
  } else {
    atomicAdd(reinterpret_cast<unsigned long long*>(job.out + sample), sum);
  }
}

}  // namespace

void digest(const Digest& job, void* handle) {
  const auto stream = static_cast<cudaStream_t>(handle);
  const Samples& samples = job.samples;
  const int64_t chunks = ceil_div(samples.packets(), kChunk), blocks = samples.count * chunks;
  if (blocks > INT_MAX) throw BadArgument("digest: the tensor is too large for one launch");
  if (chunks != 1) cudaMemsetAsync(job.out, 0, samples.count * sizeof(uint64_t), stream);
  if (chunks != 0) {
    samples.with_load_size([&](auto size) {
      constexpr int kSize = decltype(size)::value;
      const auto kernel = samples.rank == 1 ? add_chunks<kSize, true> : add_chunks<kSize, false>;
      kernel<<<blocks, kThreads, 0, stream>>>(job, chunks);
    });
  }
  check_launch("digest");
}

}  // namespace samebits::cuda
