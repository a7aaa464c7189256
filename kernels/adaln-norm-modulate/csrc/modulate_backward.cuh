// With g the output's gradient, h = g * (1 + scale) * weight, and a = sum(g * rstd * x) over a run:
//
//   x.grad is RMSNorm's for h,  shift.grad = sum(g),  scale.grad = weight * a,
//   weight.grad = sum((1 + scale) * a)
//
// All of it is Wide, and each result is rounded once. Three gradients come of two running sums,
// because a run has one row of the tables. A block takes a window and a thread eight columns, so
// g and x are read once. It takes a few rows at a time, with one barrier for their row sums.
#pragma once

#include "modulate.h"
#include "vendor/rows/rms_norm.cuh"
#include "vendor/rows/windows.cuh"

namespace samebits::modulation {

constexpr int kWindows = 256;  // Each costs three Wide rows of traffic, out and back.

struct Partials {
  Batch shift, scale;  // By slot.
  Batch weight;        // By window.
};

// Sums each of K values over the block. Alternate calls use alternate buffers, so a warp that runs
// ahead cannot overwrite what another has yet to read.
template <typename W, int K>
__device__ __forceinline__ void block_sums(W (&values)[K], int& turn) {
  __shared__ W parts[2][K][kWarp];
  const W spread = rms_norm::warp_sums(values);
  if (lane_id() % (kWarp / K) == 0)
    parts[turn][lane_id() / (kWarp / K)][threadIdx.x / kWarp] = spread;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < K; ++k)
    values[k] = lane_id() < blockDim.x / kWarp ? parts[turn][k][lane_id()] : 0;
  rms_norm::broadcast(values, rms_norm::warp_sums(values));
  turn ^= 1;
}

template <typename T, bool kPacked, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads, 1)
    backward(const __grid_constant__ Modulated job,
             const __grid_constant__ ModulatedGradients grads,
             const __grid_constant__ Windows windows, const __grid_constant__ Partials partials) {
  constexpr int N = kColumns;
  constexpr int kInFlight = 4 / sizeof(T);  // As registers allow.
  using W = Wide<T>;
  using Floats = Pack<W, N>;
  const int window = blockIdx.x, column = threadIdx.x * N;
  const W per_column = W{1} / static_cast<int>(job.x.width);
  const auto weight = [&] { return convert<W>(read<T, N, kPacked>(job.weight, 0, 0, column)); };
  int turn = 0;

  windows.for_each_run(window, [&](const Run& run) {
    const auto one_plus_scale = [&] {
      return filled<N>(W{1}) + convert<W>(read<T, N, kPacked>(job.scale, 0, run.row, column));
    };
    const Floats factor = one_plus_scale() * weight();
    Floats g_sum{}, a{};
    for (int first = run.begin; first < run.end; first += kInFlight) {
      Entry at[kInFlight];
      Pack<T, N> g[kInFlight], x[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) at[i] = windows[min(first + i, run.end - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        g[i] = read_once<T, N, kPacked>(grads.out, at[i].batch, at[i].position, column);
        x[i] = read_once<T, N, kPacked>(job.x, at[i].batch, at[i].position, column);
      }
      W sums[2 * kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sums[2 * i] = rms_norm::add_squares(W{0}, x[i]);
        sums[2 * i + 1] = rms_norm::add_products(W{0}, convert<W>(g[i]) * factor, convert<W>(x[i]));
      }
      block_sums(sums, turn);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= run.end) break;
        const rms_norm::Row<W> row(sums[2 * i], sums[2 * i + 1], per_column, job.eps);
        const Floats wide_g = convert<W>(rms_norm::optimization_barrier(g[i]));
        const Floats wide_x = convert<W>(rms_norm::optimization_barrier(x[i]));
        const Floats x_grad = row.x_grad(wide_g * factor, wide_x);
        write<kPacked>(grads.x, at[i].batch, at[i].position, column, convert<T>(x_grad));
        row.add_terms(a, wide_g, wide_x);
        g_sum = g_sum + wide_g;
      }
    }
    write<kPacked>(partials.shift, 0, run.slot, column, g_sum);
    write<kPacked>(partials.scale, 0, run.slot, column, weight() * a);
    const bool first = run.begin == window * windows.length;
    const Floats earlier =
        first ? Floats{} : read_once<W, N, kPacked>(partials.weight, 0, window, column);
    write<kPacked>(partials.weight, 0, window, column, earlier + one_plus_scale() * a);
  });
}

}  // namespace samebits::modulation
