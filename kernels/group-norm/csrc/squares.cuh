// The elementwise kernels, which read and write either layout:
//
//   normalize   out = r(silu(r(fma(scale, x, shift))))
//   add         out = r(r(x + bias) + r(residual + residual_bias))
//
// r() rounds to T, as eager PyTorch does. A thread takes a square of N channels by N pixels, which
// is N accesses of 16 bytes in either layout, and transposes it in its registers. N is 1 for a
// tensor that cannot be cut so.
#pragma once

#include "norm.h"
#include "vendor/core/warp.cuh"
#include "vendor/maps/silu.cuh"

namespace samebits::squares {

// A block's squares, along the channels and along the pixels.
constexpr int kAcross = 8, kAlong = 16;
constexpr int kThreads = kAcross * kAlong;

template <typename T, int N>
struct Square {
  Pack<T, N> rows[N];

  __device__ __forceinline__ Square transposed() const {
    Square to;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (kInTwos<T, N>) {
#pragma unroll
        for (int j = 0; j < N / 2; ++j) {
          to.rows[i].words[j] = __byte_perm(rows[2 * j].words[i / 2], rows[2 * j + 1].words[i / 2],
                                            i % 2 ? 0x7632 : 0x5410);
        }
      } else {
#pragma unroll
        for (int j = 0; j < N; ++j) to.rows[i].at[j] = rows[j].at[i];
      }
    }
    return to;
  }
};

// Where a thread's square begins. In registers, each row of a square is a pixel.
template <typename T, int N>
struct Corner {
  Extent extent;
  int64_t sample, channel, pixel;

  static int64_t blocks(const Extent& of) {
    return of.samples * ceil_div(of.pixels, kAlong * N) * ceil_div(of.channels, kAcross * N);
  }

  __device__ __forceinline__ explicit Corner(const Extent& of) : extent(of) {
    const uint32_t across = ceil_div(of.channels, kAcross * N);
    const uint32_t along = ceil_div(of.pixels, kAlong * N), strip = blockIdx.x / across;
    // A warp has 4 by 8 squares, so it moves 64 or 128 neighbouring bytes in either layout.
    const int warp = threadIdx.x / kWarp;
    sample = strip / along;
    channel = (int64_t{blockIdx.x % across} * kAcross + warp % 2 * 4 + lane_id() % 4) * N;
    pixel = (int64_t{strip % along} * kAlong + warp / 2 * 8 + lane_id() / 4) * N;
  }

  __device__ __forceinline__ bool is_inside() const {
    return channel < extent.channels && pixel < extent.pixels;
  }

  __device__ __forceinline__ int64_t stride(const Maps& maps) const {
    return maps.channels_last ? extent.channels : extent.pixels;
  }

  __device__ __forceinline__ T* in(const Maps& maps) const {
    return static_cast<T*>(maps.data) + sample * extent.channels * extent.pixels +
           (maps.channels_last ? pixel * extent.channels + channel
                               : channel * extent.pixels + pixel);
  }

  // As it lies in memory, so that a second read can start before the first has arrived.
  __device__ __forceinline__ Square<T, N> fetch(const Maps& maps) const {
    Square<T, N> square;
#pragma unroll
    for (int i = 0; i < N; ++i) square.rows[i] = load<N>(in(maps) + i * stride(maps));
    return square;
  }

  // The pixels of a square that was fetched from `maps`, plus a bias if there is one.
  __device__ __forceinline__ Square<T, N> biased(Square<T, N> square, const Maps& maps,
                                                 const void* bias) const {
    if (!maps.channels_last) square = square.transposed();
    if (bias) {
      const auto own = load<N>(static_cast<const T*>(bias) + channel);
#pragma unroll
      for (auto& row : square.rows) row = row + own;
    }
    return square;
  }

  __device__ __forceinline__ void write(const Maps& maps, Square<T, N> square) const {
    if (!maps.channels_last) square = square.transposed();
#pragma unroll
    for (int i = 0; i < N; ++i) store(in(maps) + i * stride(maps), square.rows[i]);
  }

  __device__ __forceinline__ void write_doubled(const Maps& maps, const Square<T, N>& square,
                                                int64_t width) const {
    const int64_t right = extent.channels, down = 2 * width * right;
    int64_t column = pixel % width;
    T* to = static_cast<T*>(maps.data) + channel +
            (4 * (sample * extent.pixels + pixel) - 2 * column) * right;
#pragma unroll
    for (const auto& row : square.rows) {
      store(to, row), store(to + right, row), store(to + down, row), store(to + down + right, row);
      to += 2 * right;
      if (++column == width) column = 0, to += down;
    }
  }
};

template <typename T, int N>
__global__ void __launch_bounds__(kThreads)
    normalize(const Extent extent, const Maps x, const Affine* affines, bool silu, const Maps out) {
  const Corner<T, N> corner(extent);
  if (!corner.is_inside()) return;
  Square<T, N> channels = corner.fetch(x);
  Affine own[N];
#pragma unroll
  for (int i = 0; i < N; ++i)
    own[i] = affines[corner.sample * extent.channels + corner.channel + i];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    channels.rows[i] =
        mapped(channels.rows[i], [&](float x) { return fmaf(own[i].scale, x, own[i].shift); });
    if (silu) channels.rows[i] = silu_of(channels.rows[i]);
  }
  corner.write(out, channels.transposed());
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads) add(const Sum job, int64_t width, const Maps out) {
  const Corner<T, N> corner(job.extent);
  if (!corner.is_inside()) return;
  Square<T, N> sum = corner.fetch(job.x), residual;
  if (job.residual.data) residual = corner.fetch(job.residual);
  sum = corner.biased(sum, job.x, job.bias);
  if (job.residual.data) {
    residual = corner.biased(residual, job.residual, job.residual_bias);
#pragma unroll
    for (int i = 0; i < N; ++i) sum.rows[i] = sum.rows[i] + residual.rows[i];
  }
  if (width) {
    corner.write_doubled(out, sum, width);
  } else {
    corner.write(out, sum);
  }
}

}  // namespace samebits::squares
