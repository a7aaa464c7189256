// sum = r(r(x + bias) + r(residual + residual_bias)), and out = r(silu(norm(sum))), where the norm is
//
//   L2    r(r(r(r(sum / max(sqrt(total of sum^2), eps)) * factor) * weight) + 0)
//   RMS   r(sum / r(sqrt(r(r(factor * total of r(sum^2)) + eps))))
//
// r() rounds to T, as eager PyTorch does. A thread keeps the same 16 bytes of four pixels in its
// registers. The total has torch's order, for which the threads trade them through shared memory.
#pragma once

#include "norm.h"
#include "vendor/core/warp.cuh"
#include "vendor/rows/formulas.cuh"

namespace samebits::pixels {

constexpr int kPixelsOfThread = 4;
constexpr int kMaxRows = 32;  // Of threads.
constexpr int kMaxPixels = kPixelsOfThread * kMaxRows;

template <typename T>
struct Tile {
  int packs, rows;

  __host__ __device__ explicit Tile(int channels) : packs(channels / kPackSize<T>) {
    rows = kThreads / packs < kMaxRows ? kThreads / packs : kMaxRows;
  }

  __host__ __device__ int pixels() const { return rows * kPixelsOfThread; }

  // In packs. An odd number spreads the pixels over the banks.
  __host__ __device__ int pitch() const { return packs | 1; }
};

// Lane 0 of each `order.lanes` gets the total.
template <Norm kNorm, typename T>
__device__ __forceinline__ float total_of(const T* pixel, int channels, int lane, Order order) {
  const int width = channels / order.parts, step = 4 * order.lanes;
  const int apart = order.in_fours ? 1 : order.lanes;
  const auto add = [&](float& sum, int channel) {
    const float value = pixel[channel];
    sum = kNorm == Norm::kL2 ? fmaf(value, value, sum) : sum + value;
  };
  float total = 0;
  for (int part = 0; part < order.parts; ++part, pixel += width) {
    float sums[4] = {};
    int at = order.in_fours ? 4 * lane : lane;
#pragma unroll 2
    for (; at + 3 * apart < width; at += step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) add(sums[i], at + i * apart);
    }
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (at + i * apart < width) add(sums[i], at + i * apart);
    }
    float own = sums[0] + sums[1] + sums[2] + sums[3];
    for (int distance = order.lanes / 2; distance > 0; distance /= 2) {
      own += __shfl_down_sync(kAllLanes, own, distance);
    }
    total += own;
  }
  return total;
}

template <Norm kNorm, typename T>
__device__ __forceinline__ float divisor_of(float total, const Job& job) {
  if constexpr (kNorm == Norm::kL2) {
    const float length = sqrtf(total);
    return length < job.eps ? job.eps : length;
  } else {
    const auto r = [](float value) { return float(T(value)); };
    return r(sqrtf(r(r(total * job.factor) + job.eps)));
  }
}

__device__ __forceinline__ int64_t place_of(uint32_t pixel, const Job& job) {
  int64_t place = 0;
#pragma unroll
  for (int axis = 3; axis >= 0; --axis) {
    const int64_t stride = job.out.strides[axis] * (job.upsample && axis > 1 ? 2 : 1);
    place += (axis ? pixel % job.sizes[axis] : pixel) * stride;
    pixel /= job.sizes[axis];
  }
  return place;
}

// Applies `f` to each element as a float, and rounds.
template <typename T, int N, typename F>
__device__ __forceinline__ Pack<T, N> mapped(const Pack<T, N>& pack, F f) {
  auto values = convert<float>(pack);
#pragma unroll
  for (float& each : values.at) each = f(each);
  return convert<T>(values);
}

template <typename T, Norm kNorm>
__global__ void __launch_bounds__(kThreads, 4) run(const __grid_constant__ Job job) {
  constexpr int N = kPackSize<T>;
  using Values = Pack<T, N>;
  __shared__ Values staged[kPixelsOfThread * kThreads + kMaxPixels];
  __shared__ float divisors[kMaxPixels];
  __shared__ int64_t places[kMaxPixels];

  const Tile<T> tile(job.channels);
  const int row = threadIdx.x / tile.packs, pack = threadIdx.x % tile.packs, channel = pack * N;
  const uint32_t first = blockIdx.x * tile.pixels();
  const int count = min(job.pixels - first, uint32_t(tile.pixels()));
  const auto for_own_pixels = [&](auto f) {
#pragma unroll
    for (int i = 0; i < kPixelsOfThread; ++i) {
      if (row < tile.rows && row + i * tile.rows < count) f(i, row + i * tile.rows);
    }
  };
  const auto in = [&](const Pixels& maps, int pixel) {
    return static_cast<T*>(maps.data) + (first + pixel) * maps.pitch + channel;
  };
  const auto vector = [&](const void* data) {
    return data ? load<N>(static_cast<const T*>(data) + channel) : Values{};
  };

  Values sums[kPixelsOfThread], residuals[kPixelsOfThread];
  for_own_pixels([&](int i, int pixel) {
    sums[i] = load<N>(in(job.x, pixel));
    if (job.residual.data) residuals[i] = load<N>(in(job.residual, pixel));
  });
  const Values bias = vector(job.bias), residual_bias = vector(job.residual_bias);
  const Values weight = vector(job.weight);
  if (threadIdx.x < count) places[threadIdx.x] = place_of(first + threadIdx.x, job);
  for_own_pixels([&](int i, int pixel) {
    if (job.bias) sums[i] = sums[i] + bias;
    if (job.residual_bias) residuals[i] = residuals[i] + residual_bias;
    if (job.residual.data) sums[i] = sums[i] + residuals[i];
    if (job.sum.data) store(in(job.sum, pixel), sums[i]);
    if constexpr (kNorm != Norm::kNone) {
      staged[pixel * tile.pitch() + pack] = kNorm == Norm::kRms ? sums[i] * sums[i] : sums[i];
    }
  });
  __syncthreads();

  if constexpr (kNorm != Norm::kNone) {
    const int shift = __ffs(job.order.lanes) - 1, lane = threadIdx.x & (job.order.lanes - 1);
    // Whole warps go round, for the shuffles. Their spare lanes repeat the last pixel.
    for (int task = warp_id() * kWarp; task < count << shift; task += kThreads) {
      const int pixel = (task + lane_id()) >> shift;
      const T* values = staged[min(pixel, count - 1) * tile.pitch()].at;
      const float total = total_of<kNorm>(values, job.channels, lane, job.order);
      if (lane == 0 && pixel < count) divisors[pixel] = divisor_of<kNorm, T>(total, job);
    }
    __syncthreads();
  }

  for_own_pixels([&](int i, int pixel) {
    Values result = sums[i];
    if constexpr (kNorm != Norm::kNone) {
      result = mapped(result, [divisor = divisors[pixel]](float each) { return each / divisor; });
      if constexpr (kNorm == Norm::kL2) {
        result = mapped(result, [&](float each) { return each * job.factor; }) * weight + Values{};
      }
      if (job.silu) result = mapped(result, formula::silu);
    }
    T* to = static_cast<T*>(job.out.data) + places[pixel] + channel;
    store(to, result);
    if (kNorm == Norm::kNone && job.upsample) {
      const int64_t down = job.out.strides[2], right = job.out.strides[3];
      store(to + right, result), store(to + down, result), store(to + down + right, result);
    }
  });
}

}  // namespace samebits::pixels
