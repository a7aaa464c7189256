// sum = r(r(x + bias) + r(residual + residual_bias)), and out = r(silu(norm(sum))), where the norm
// is
//
//   L2    r(r(r(r(sum / max(sqrt(total of sum^2), eps)) * factor) * weight) + 0)
//   RMS   r(sum / r(sqrt(r(r(factor * total of r(sum^2)) + eps))))
//
// r() rounds to T, as eager PyTorch does. A thread keeps the same 16 bytes of four pixels in its
// registers. The total has torch's order, for which the threads trade them through shared memory.
// A block takes neighbouring pixels of the result, so one in the padding repeats its source's work.
#pragma once

#include "norm.h"
#include "vendor/core/warp.cuh"
#include "vendor/maps/silu.cuh"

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

// Every lane gets the sum.
__device__ __forceinline__ float folded(float own, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    own += __shfl_xor_sync(kAllLanes, own, distance);
  }
  return own;
}

template <Norm kNorm, typename T>
__device__ __forceinline__ float sum_of_thread(const T* values, int width, int thread,
                                               const Order& order) {
  const int threads = order.lanes * order.blocks, apart = order.in_fours ? 1 : threads;
  float sums[4] = {};
  const auto add = [&](int i, int channel) {
    const float value = values[channel];
    sums[i] = kNorm == Norm::kL2 ? fmaf(value, value, sums[i]) : sums[i] + value;
  };
  int at = order.in_fours ? 4 * thread : thread;
#pragma unroll 2
  for (; at + 3 * apart < width; at += 4 * threads) {
#pragma unroll
    for (int i = 0; i < 4; ++i) add(i, at + i * apart);
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (at + i * apart < width) add(i, at + i * apart);
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

template <Norm kNorm, typename T>
__device__ __forceinline__ float total_of(const T* pixel, int channels, int lane,
                                          const Order& order) {
  const int width = channels >> (__ffs(order.parts) - 1);
  float total = 0;
  for (int part = 0; part < order.parts; ++part, pixel += width) {
    float dealt = 0;
    for (int block = 0; block < order.blocks; ++block) {
      const float own = sum_of_thread<kNorm>(pixel, width, block * order.lanes + lane, order);
      const float sum = folded(own, order.lanes);
      if ((block & (order.lanes - 1)) == lane) dealt += sum;
    }
    total += folded(dealt, order.lanes);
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

// Where a pixel of the result comes from.
struct alignas(8) Source {
  int pixel;
  bool is_before;
  bool is_first;  // Of the pixels that come from this one. It writes the sum.

  static __device__ __forceinline__ Source of(unsigned pixel, const Frames& f) {
    Source source{0, false, true};
    const auto next = [&](unsigned size) {
      const int index = pixel % size;
      pixel /= size;
      return index;
    };
    const auto inside = [&](int at, int size, bool reflect) {
      const int edge = min(max(at, 0), size - 1);
      source.is_first &= at == edge;
      return reflect ? 2 * edge - at : edge;
    };
    const int column = inside(next(f.out_width) - f.margin, f.width << f.upsample, f.reflect);
    const int row = inside(next(f.out_height) - f.margin, f.height << f.upsample, f.reflect);
    const int frame = inside(next(f.out_frames) - f.front, f.before + f.frames, false);
    source.is_before = frame < f.before;
    source.is_first &= !source.is_before && !((row | column) & f.upsample);
    const int earlier =
        source.is_before ? pixel * f.before + frame : pixel * f.frames + frame - f.before;
    source.pixel = (earlier * f.height + (row >> f.upsample)) * f.width + (column >> f.upsample);
    return source;
  }
};

// Divides as the GPU's own sequence does, with the part that a pixel's channels share done once.
struct alignas(8) Divisor {
  float value, reciprocal;

  static __device__ __forceinline__ Divisor of(float value) {
    const float rough = rough_reciprocal(value);
    return {value, fmaf(rough, fmaf(-value, rough, 1), rough)};
  }

  // No element is much greater than the divisor. So only a tiny one can leave the range.
  template <typename T, int N>
  __device__ __forceinline__ Pack<T, N> divide(const Pack<T, N>& pack) const {
    const auto size = [](float x) { return 2 * __float_as_uint(x) - 1; };  // Zero counts as huge.
    const auto wide = convert<float>(pack);
    unsigned least = UINT_MAX;
#pragma unroll
    for (int i = 0; i < N; ++i) least = min(least, size(wide.at[i]));
    if (least < size(0x1p-60f) || !(value > 0x1p-20f && value < 0x1p40f))
      return slowly(pack, value);
    return mapped(pack, [&](float x) {
      const float quotient = x * reciprocal;
      return fmaf(-fmaf(value, quotient, -x), reciprocal, quotient);
    });
  }

  template <typename T, int N>
  static __device__ __forceinline__ Pack<T, N> slowly(const Pack<T, N>& pack, float by) {
    return mapped(pack, [by](float x) { return x / by; });
  }
};

template <typename T, Norm kNorm>
__global__ void __launch_bounds__(kThreads, 4) run(const __grid_constant__ Job job) {
  constexpr int N = kPackSize<T>;
  using Values = Pack<T, N>;
  __shared__ Values staged[kPixelsOfThread * kThreads + kMaxPixels];
  __shared__ Divisor divisors[kMaxPixels];
  __shared__ Source sources[kMaxPixels];

  const Tile<T> tile(job.channels);
  const int row = threadIdx.x / tile.packs, pack = threadIdx.x % tile.packs, channel = pack * N;
  const int first = blockIdx.x * tile.pixels(), count = min(job.pixels - first, tile.pixels());
  const auto for_own_pixels = [&](auto f) {
#pragma unroll
    for (int i = 0; i < kPixelsOfThread; ++i) {
      if (row < tile.rows && row + i * tile.rows < count) f(i, row + i * tile.rows);
    }
  };
  const auto in = [&](const void* maps, int pixel) {
    return static_cast<T*>(const_cast<void*>(maps)) + int64_t{pixel} * job.channels + channel;
  };
  const auto vector = [&](const void* data) { return load<N>(in(data ? data : job.x, 0)); };
  const auto zeros = same_bits<Values>(uint4{});

  const Values bias = vector(job.bias), residual_bias = vector(job.residual_bias);
  if (threadIdx.x < count) sources[threadIdx.x] = Source::of(first + threadIdx.x, job.frames);
  __syncthreads();
  Values sums[kPixelsOfThread], residuals[kPixelsOfThread];
  for_own_pixels([&](int i, int pixel) {
    const Source source = sources[pixel];
    sums[i] = load<N>(in(source.is_before ? job.before : job.x, source.pixel));
    if (job.residual && !source.is_before) residuals[i] = load<N>(in(job.residual, source.pixel));
  });
  for_own_pixels([&](int i, int pixel) {
    const Source source = sources[pixel];
    if (!source.is_before) {
      if (job.bias) sums[i] = sums[i] + bias;
      if (job.residual_bias) residuals[i] = residuals[i] + residual_bias;
      if (job.residual) sums[i] = sums[i] + residuals[i];
    }
    if (job.sum && source.is_first) store(in(job.sum, source.pixel), sums[i]);
    if constexpr (kNorm != Norm::kNone) {
      staged[pixel * tile.pitch() + pack] = kNorm == Norm::kRms ? sums[i] * sums[i] : sums[i];
    }
  });
  const Values weight = vector(job.weight);

  if constexpr (kNorm != Norm::kNone) {
    __syncthreads();
    const int shift = __ffs(job.order.lanes) - 1, lane = threadIdx.x & (job.order.lanes - 1);
    // Whole warps go round, for the shuffles. Their spare lanes repeat the last pixel.
    for (int task = warp_id() * kWarp; task < count << shift; task += kThreads) {
      const int pixel = (task + lane_id()) >> shift;
      const T* values = staged[min(pixel, count - 1) * tile.pitch()].at;
      const float total = total_of<kNorm>(values, job.channels, lane, job.order);
      if (lane == 0 && pixel < count)
        divisors[pixel] = Divisor::of(divisor_of<kNorm, T>(total, job));
    }
    __syncthreads();
  }

  for_own_pixels([&](int i, int pixel) {
    Values result = sums[i];
    if (kNorm != Norm::kNone && !sources[pixel].is_before) {
      result = Divisor(divisors[pixel]).divide(result);
      if constexpr (kNorm == Norm::kL2) {
        result = mapped(result, [&](float each) { return each * job.factor; }) * weight + zeros;
      }
      if (job.silu) result = silu_of(result);
    }
    store(in(job.out, first + pixel), result);
  });
}

}  // namespace samebits::pixels
