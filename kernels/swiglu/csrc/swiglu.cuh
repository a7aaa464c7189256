// out = r(value * r(silu(gate)))
// value.grad = r(g * r(silu(gate)))
// gate.grad = r(r(g * value) * s * fma(gate, 1 - s, 1)),  s = 1 / (1 + expf(-gate))
//
// r() rounds to T. These are the roundings, the true divisions and the one FMA of eager PyTorch's
// kernels, so the gradient has its bytes too. A warp takes a strip of one row, and a thread 16
// bytes of each half.
#pragma once

#include "swiglu.h"
#include "vendor/core/warp.cuh"
#include "vendor/rows/formulas.cuh"

namespace samebits::swiglu {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

template <typename T, bool kPacked>
__global__ void __launch_bounds__(kThreads, 4)
    forward(const __grid_constant__ SwiGlu job, const Batch out) {
  constexpr int N = kPackSize<T>;
  const Strip<N, kWarps> strip(out.width);
  if (strip.task >= job.rows || !strip.in_row) return;
  const auto value = read_once<T, N, kPacked>(job.x.value, 0, strip.task, strip.column);
  auto silu = convert<float>(read_once<T, N, kPacked>(job.x.gate, 0, strip.task, strip.column));
#pragma unroll
  for (int i = 0; i < N; ++i) silu.at[i] = formula::silu(silu.at[i]);
  write<kPacked>(out, 0, strip.task, strip.column, formula::gated(silu, value));
}

template <typename T, bool kPacked>
__global__ void __launch_bounds__(kThreads, 4)
    backward(const __grid_constant__ SwiGlu job, const Batch grad, const Halves x_grad) {
  constexpr int N = kPackSize<T>;
  const Strip<N, kWarps> strip(grad.width);
  if (strip.task >= job.rows || !strip.in_row) return;
  const auto of = [&](const Batch& tensor) {
    return read_once<T, N, kPacked>(tensor, 0, strip.task, strip.column);
  };
  const Pack<T, N> g = of(grad), value = of(job.x.value);
  const Pack<float, N> gate = convert<float>(of(job.x.gate));

  Pack<float, N> silu, gate_grad = convert<float>(g * value);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float s = 1 / (1 + expf(-gate.at[i]));
    silu.at[i] = formula::silu(gate.at[i]);
    gate_grad.at[i] = gate_grad.at[i] * s * fmaf(gate.at[i], 1 - s, 1);
  }
  write<kPacked>(x_grad.value, 0, strip.task, strip.column, formula::gated(silu, g));
  write<kPacked>(x_grad.gate, 0, strip.task, strip.column, convert<T>(gate_grad));
}

}  // namespace samebits::swiglu
