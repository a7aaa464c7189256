// out = r(residual + r(gate * y))
// y.grad = g * gate,  gate.grad = the sum of g * y over the rows that share a vector
//
// r() rounds to A, as eager PyTorch does on tensors of A, so no FMA. A is T, or float if only the
// result is rounded to T. In the forward a warp takes a strip of one row, and a thread 16 bytes of
// it. In the backward a warp takes a strip of a window, in Wide, and rounds each result once.
#pragma once

#include "gate.h"
#include "vendor/rows/column_sums.cuh"
#include "vendor/rows/formulas.cuh"

namespace samebits::gate {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

template <typename T>
using RowStrip = Strip<kPackSize<T>, kWarps>;

template <typename T, typename A>
__global__ void __launch_bounds__(kThreads, 4)
    forward(const __grid_constant__ Gated job, const Batch residual, const Batch out) {
  constexpr int N = kPackSize<T>;
  const RowStrip<T> strip(out.width);
  if (strip.task >= job.rows.count() || !strip.in_row) return;
  const Place at = job.rows[strip.task];
  const auto x = Cursor<T>(residual, at, strip.column).template stream<N>();
  const auto y = Cursor<T>(job.y, at, strip.column).template stream<N>();
  const auto gate = job.gate.of<T, A>(at, job.rows.choice_of(at), strip.column).template read<N>();
  const auto sum = formula::gate_residual(convert<A>(x), gate, convert<A>(y));
  Cursor<T>(out, at, strip.column).write(convert<T>(sum));
}

template <typename T, typename A>
__global__ void __launch_bounds__(kThreads, 3)
    backward(const __grid_constant__ Gated job, const __grid_constant__ GatedGradients grads,
             const RowWindows windows, const Batch slots) {
  constexpr int N = kPackSize<T>, kInFlight = 4;
  using W = Wide<T>;
  const RowStrip<T> strip(grads.out.width);
  if (strip.task >= windows.slots || !strip.in_row) return;
  const Window window = windows.at(job.rows, strip.task);
  const int batch = window.batch, column = strip.column;
  const auto gate_at = [&](int position) {
    return job.gate.of<T, A>({batch, position}, window.choice, column).template read<N, W>();
  };
  const auto in = [&](const Batch& tensor, int position) {
    return Cursor<T>(tensor, {batch, position}, column);
  };

  Pack<W, N> gate = gate_at(window.begin), sum{};
  for (int first = window.begin; first < window.end; first += kInFlight) {
    bool mine[kInFlight];
    Pack<T, N> g[kInFlight], y[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      mine[i] = i < window.end - first && job.rows.choice_of({batch, first + i}) == window.choice;
      g[i] = in(grads.out, first + i).template stream<N>(mine[i]);
      y[i] = in(job.y, first + i).template stream<N>(mine[i] && job.y.data);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!mine[i]) continue;
      const auto wide_g = convert<W>(g[i]), term = wide_g * convert<W>(y[i]);
      if (grads.y.data) {
        if (job.gate.per_row) gate = gate_at(first + i);
        in(grads.y, first + i).write(convert<T>(wide_g * gate));
      }
      if (job.gate.per_row && grads.gate.data) {
        in(grads.gate, first + i).write(convert<T>(term));
      }
      sum = sum + term;
    }
  }
  if (slots.data) write<true>(slots, 0, strip.task, column, sum);
}

}  // namespace samebits::gate
