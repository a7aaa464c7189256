// RMSNorm with the bytes of torch's CUDA kernel, for a width that 4 divides:
//
//   1. Lane t of 128 adds, in order and by FMA, the squares of the groups t, t + 128, ... of four.
//   2. Each 32 lanes fold at distances 16 to 1, and the four sums combine as (0 + 2) + (1 + 3).
//   3. rstd = rsqrtf(sum / width + eps), and the output is r(weight * (rstd * x)).
//
// Its backward, for h = weight * (the output's gradient):
//
//   x.grad = rstd * (h - x * rstd^2 * mean(h * x)),  weight.grad = sum(gradient * rstd * x)
//
// Compile with -fmad=false: each FMA here is written out.
#pragma once

#include "../core/warp.cuh"
#include "formulas.cuh"
#include "widths.h"

namespace samebits::rms_norm {

constexpr int kParts = 4;  // torch's warps.
constexpr int kLanes = kParts * kWarp;

template <typename W, int N>
__device__ __forceinline__ W add_products(W sum, const Pack<W, N>& a, const Pack<W, N>& b) {
#pragma unroll
  for (int i = 0; i < N; ++i) sum = fma(a.at[i], b.at[i], sum);
  return sum;
}

template <typename W, typename T, int N>
__device__ __forceinline__ W add_squares(W sum, const Pack<T, N>& x) {
  return add_products(sum, convert<W>(x), convert<W>(x));
}

// Returns the pack, and hides from the compiler that it is the same. That would otherwise keep the
// floats that it made of the pack for the row's sums, in twice the registers, and not convert anew.
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> optimization_barrier(Pack<T, N> pack) {
  if constexpr (kInTwos<T, N>) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) asm volatile("" : "+r"(pack.words[i]));
  }
  return pack;
}

// Every lane gets the same bytes, because addition commutes.
template <typename W>
__device__ __forceinline__ W warp_sum(W value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// The warp_sum of each of K values, by the same additions, but in about K shuffles instead of 5 K:
// at each distance a lane keeps half of its values and sends the others. Lane l gets the sum of
// value l / (32 / K). With a kWidth below 32, each so many lanes have sums of their own.
template <int kWidth = kWarp, typename W, int K>
__device__ __forceinline__ W warp_sums(W (&values)[K]) {
  static_assert(K <= kWidth && (K & (K - 1)) == 0);
#pragma unroll
  for (int distance = kWidth / 2; distance > 0; distance /= 2) {
    const int kept = K * distance / kWidth;
    const bool upper = lane_id() & distance;
    if (kept == 0) values[0] += __shfl_xor_sync(kAllLanes, values[0], distance);
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      const W low = values[i], high = values[i + kept];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    }
  }
  return values[0];
}

// Gives every lane all K of the values that are spread as warp_sums leaves them.
template <typename W, int K>
__device__ __forceinline__ void broadcast(W (&values)[K], W spread) {
#pragma unroll
  for (int k = 0; k < K; ++k) values[k] = __shfl_sync(kAllLanes, spread, k * (kWarp / K));
}

template <typename W>
__device__ __forceinline__ W combine(const W (&parts)[kParts]) {
  return (parts[0] + parts[2]) + (parts[1] + parts[3]);
}

__device__ __forceinline__ float reciprocal_rms(float squares, float width, float eps) {
  return rsqrtf(squares / width + eps);
}

template <typename T, int N>
__device__ __forceinline__ Pack<T, N> normalise(const Pack<T, N>& x, const Pack<T, N>& weight,
                                                float rstd) {
  return formula::weighted<T>(convert<float>(weight), filled<N>(rstd) * convert<float>(x));
}

// What the backward needs to know of a whole row. It recomputes rstd, at no cost in memory traffic.
template <typename W>
struct Row {
  W rstd, slope;

  // From sum(x * x), sum(h * x) and 1 / width.
  __device__ __forceinline__ Row(W squares, W products, W per_column, W eps)
      : rstd(rsqrt(fma(squares, per_column, eps))), slope(products * per_column * rstd * rstd) {}

  template <int N>
  __device__ __forceinline__ Pack<W, N> x_grad(const Pack<W, N>& h, const Pack<W, N>& x) const {
    Pack<W, N> grad;
#pragma unroll
    for (int i = 0; i < N; ++i) grad.at[i] = rstd * fma(-slope, x.at[i], h.at[i]);
    return grad;
  }

  // sums += grad * rstd * x
  template <int N>
  __device__ __forceinline__ void add_terms(Pack<W, N>& sums, const Pack<W, N>& grad,
                                            const Pack<W, N>& x) const {
#pragma unroll
    for (int i = 0; i < N; ++i) sums.at[i] = fma(grad.at[i], rstd * x.at[i], sums.at[i]);
  }
};

}  // namespace samebits::rms_norm
