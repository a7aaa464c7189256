// out = [prefix, r(r(a(x)) * value)], where a is formulas.cuh's silu or gelu_tanh.
//
// r() rounds to T, as eager PyTorch does. Both activations are x * sigmoid(u(x)), which gives the
// backward one formula, in Wide:
//
//   x.grad = g * value * s * (1 + x * (1 - s) * u'(x)),  value.grad = g * x * s,  s = sigmoid(u(x))
//
// A warp takes a strip of one row, and a thread 16 bytes of it.
#pragma once

#include "activation.h"
#include "vendor/core/warp.cuh"
#include "vendor/rows/formulas.cuh"

namespace samebits::activation {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

template <typename T>
using RowStrip = Strip<kPackSize<T>, kWarps>;

template <typename T, Activation kActivation>
__global__ void __launch_bounds__(kThreads, 4)
    forward(const __grid_constant__ Activated job, const Batch prefix, const Batch out) {
  constexpr int N = kPackSize<T>;
  const RowStrip<T> strip(out.width);
  if (strip.task >= job.rows.count() || !strip.in_row) return;
  const Place at = job.rows[strip.task];
  const auto of = [&](const Batch& tensor, int64_t column) {
    return Cursor<T>(tensor, at, column).template stream<N>(tensor.data);
  };

  Pack<T, N> result;
  if (const int64_t column = strip.column - prefix.width; column < 0) {
    result = of(prefix, strip.column);
  } else {
    const Pack<T, N> packed_x = of(job.x, column), value = of(job.value, column);
    auto x = convert<float>(packed_x);
#pragma unroll
    for (float& each : x.at) {
      each = kActivation == Activation::kSilu ? formula::silu(each) : formula::gelu_tanh(each);
    }
    result = job.value.data ? formula::gated(x, value) : convert<T>(x);
  }
  Cursor<T>(out, at, strip.column).write(result);
}

template <typename T, Activation kActivation>
__global__ void __launch_bounds__(kThreads, 4)
    backward(const __grid_constant__ Activated job,
             const __grid_constant__ ActivatedGradients grads) {
  constexpr int N = kPackSize<T>;
  using W = Wide<T>;
  const RowStrip<T> strip(job.x.width);
  if (strip.task >= job.rows.count() || !strip.in_row) return;
  const Place at = job.rows[strip.task];
  const auto of = [&](const Batch& tensor) {
    return Cursor<T>(tensor, at, strip.column).template stream<N>(tensor.data);
  };
  const Pack<T, N> packed[] = {of(grads.out), of(job.x), of(job.value)};
  const auto g = convert<W>(packed[0]), x = convert<W>(packed[1]);

  Pack<W, N> activated, slope;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    W u = x.at[i], steepness = 1;
    if constexpr (kActivation == Activation::kGeluTanh) {
      constexpr double kBeta = formula::kGeluBeta, kKappa = formula::kGeluKappa;
      const W square = min(u * u, W(1e4));  // s is 0 or 1 by then, and 0 * inf would be NaN.
      steepness = fma(square, W(6 * kBeta * kKappa), W(2 * kBeta));
      u *= fma(square, W(2 * kBeta * kKappa), W(2 * kBeta));
    }
    const W s = 1 / (1 + exp(-u));
    activated.at[i] = x.at[i] * s;
    slope.at[i] = fma(activated.at[i] * (1 - s), steepness, s);
  }
  const auto leave = [&](const Batch& to, const Pack<W, N>& gradient) {
    if (to.data) Cursor<T>(to, at, strip.column).write(convert<T>(gradient));
  };
  leave(grads.x, job.value.data ? g * convert<W>(packed[2]) * slope : g * slope);
  leave(grads.value, g * activated);
}

}  // namespace samebits::activation
