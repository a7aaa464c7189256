// f[i] = expf((log_factor * i) * (1 / divisor)),  angle[s, i] = scale * (t[s] * f[i])
// out[s] = (sinf(angle[s]), cosf(angle[s]))
// t.grad[s] = scale * sum over i of f[i] * (sin.grad[s, i] * cos - cos.grad[s, i] * sin)
//
// Eager keeps each product in a tensor, so each is rounded and none may fuse into expf or sincosf.
// On CUDA it divides by a scalar through the reciprocal. sincosf has the bytes of sinf and cosf,
// for one reduction of the angle instead of two.
#pragma once

#include "sinusoid.h"
#include "vendor/core/warp.cuh"

namespace samebits::sinusoid {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRun = 4;  // Timesteps that share one evaluation of the frequencies.
static_assert(kRun <= kWarp, "each lane reads at most one timestep");

__device__ __forceinline__ float frequency(const Sinusoid& s, float reciprocal, int64_t i) {
  return expf(__fmul_rn(__fmul_rn(s.log_factor, static_cast<float>(i)), reciprocal));
}

__device__ __forceinline__ float angle(const Sinusoid& s, float timestep, float frequency) {
  return __fmul_rn(s.scale, __fmul_rn(timestep, frequency));
}

// A warp takes a strip of frequencies for kRun timesteps, and a thread N of those frequencies. The
// arithmetic takes about half the time of the writes, and hides behind them.
template <int N>
__global__ void __launch_bounds__(kThreads)
    embed(const __grid_constant__ Sinusoid s, float reciprocal, int64_t strip_width) {
  const Strip<N, kWarps> strip(strip_width);
  const int64_t first = strip.task * kRun;
  const int count = min(s.timesteps.count - first, int64_t{kRun});
  const float lane_timestep = lane_id() < count ? s.timesteps[first + lane_id()] : 0;

  Pack<float, N> frequencies;
#pragma unroll
  for (int j = 0; j < N; ++j) frequencies.at[j] = frequency(s, reciprocal, strip.column + j);

  float* out = s.embedding.at<float>(first, 0) + strip.column;
#pragma unroll 1
  for (int i = 0; i < count; ++i, out += s.embedding.row_stride) {
    const float timestep = __shfl_sync(kAllLanes, lane_timestep, i);
    if (strip.column < s.half) {
      Pack<float, N> sin, cos;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        sincosf(angle(s, timestep, frequencies.at[j]), &sin.at[j], &cos.at[j]);
      }
      using W = Word<float, N>;
      __stcs(reinterpret_cast<W*>(out + s.sin_column), same_bits<W>(sin));
      __stcs(reinterpret_cast<W*>(out + s.cos_column), same_bits<W>(cos));
    }
    if (N == 1 && s.padded && strip.column == 0) out[2 * s.half] = 0;
  }
}

// A warp takes one timestep. Lane l sums the terms l, l + 32, ... in order, and the lanes fold at
// distances 16 to 1, so the sum depends on neither the batch nor the gradient's layout.
__global__ void __launch_bounds__(kThreads)
    embed_backward(const __grid_constant__ Sinusoid s, float reciprocal, float* timesteps_grad) {
  const int64_t row = int64_t{blockIdx.x} * kWarps + warp_id();
  if (row >= s.timesteps.count) return;
  const float timestep = s.timesteps[row];

  float sum = 0;
  for (int64_t i = lane_id(); i < s.half; i += kWarp) {
    const float sin_grad = *s.embedding.at<float>(row, s.sin_column + i);
    const float cos_grad = *s.embedding.at<float>(row, s.cos_column + i);
    const float f = frequency(s, reciprocal, i);
    float sin, cos;
    sincosf(angle(s, timestep, f), &sin, &cos);
    sum = fmaf(f, fmaf(sin_grad, cos, -__fmul_rn(cos_grad, sin)), sum);
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  if (lane_id() == 0) timesteps_grad[row] = s.scale * sum;
}

}  // namespace samebits::sinusoid
