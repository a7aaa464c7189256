// out[s] = r(residual[s] + r(gate[index[s]] * y[s]))
// y.grad[s] = r(gate[index[s]] * g[s]),  gate.grad[row] = r(sum of g[s] * y[s] over that row's s)
//
// r() rounds to T, as eager PyTorch does, so no FMA. The sum is Wide. In both directions a warp
// takes a strip of columns, and a thread 16 bytes of each row; the table stays in cache.
#pragma once

#include "gate.h"
#include "vendor/rows/formulas.cuh"
#include "vendor/rows/windows.cuh"

namespace samebits::gate {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRun = 2;       // Positions that a warp of the forward takes.
constexpr int kInFlight = 4;  // Rows that the backward loads before it uses the first.
constexpr int kWindows = 512;

// Tasks: each batch's runs of kRun positions.
template <typename T, bool kPacked>
__global__ void __launch_bounds__(kThreads, 8)
    forward(const __grid_constant__ Gated gated, const Batch residual, const Batch out, int runs) {
  constexpr int N = kPackSize<T>;
  const Strip<N, kWarps> strip(out.width);
  const int batch = static_cast<unsigned>(strip.task) / runs;
  const int first = static_cast<unsigned>(strip.task) % runs * kRun;
  if (batch >= gated.batches || !strip.in_row) return;

  Pack<T, N> residuals[kRun], ys[kRun], gates[kRun];
  const auto position = [&](int i) { return min(first + i, gated.index.positions - 1); };
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    residuals[i] = read_once<T, N, kPacked>(residual, batch, position(i), strip.column);
    ys[i] = read_once<T, N, kPacked>(gated.y, batch, position(i), strip.column);
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const int row = checked_row(gated.index, position(i));
    gates[i] = read<T, N, kPacked>(gated.gate, 0, row, strip.column);
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (first + i < gated.index.positions) {
      write<kPacked>(out, batch, first + i, strip.column,
                     formula::gate_residual(residuals[i], gates[i], ys[i]));
    }
  }
}

// Tasks: the windows.
template <typename T, bool kPacked>
__global__ void __launch_bounds__(kThreads, 6)
    backward(const __grid_constant__ Gated gated, const __grid_constant__ GatedGradients grads,
             const __grid_constant__ Windows windows, const Batch partials) {
  constexpr int N = kPackSize<T>;
  const Strip<N, kWarps> strip(gated.y.width);
  if (strip.task >= windows.count || !strip.in_row) return;

  windows.for_each_run(strip.task, [&](const Run& run) {
    const Pack<T, N> gate = read<T, N, kPacked>(gated.gate, 0, run.row, strip.column);
    Pack<Wide<T>, N> sum{};
    for (int first = run.begin; first < run.end; first += kInFlight) {
      Entry at[kInFlight];
      Pack<T, N> g[kInFlight], y[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) at[i] = windows[min(first + i, run.end - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        g[i] = read_once<T, N, kPacked>(grads.out, at[i].batch, at[i].position, strip.column);
        y[i] = read_once<T, N, kPacked>(gated.y, at[i].batch, at[i].position, strip.column);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < run.end) {
          write<kPacked>(grads.y, at[i].batch, at[i].position, strip.column, gate * g[i]);
          sum = sum + convert<Wide<T>>(g[i]) * convert<Wide<T>>(y[i]);
        }
      }
    }
    write<kPacked>(partials, 0, run.slot, strip.column, sum);
  });
}

}  // namespace samebits::gate
