// With g the output's gradient, f = 1 + scale, h = g * f * weight and n = rstd * (x - mean):
//
//   x.grad = rstd * (h - mean(h) - n * mean(h * n)) + the residual's gradient, if there is one
//   shift.grad = G,  scale.grad = weight * N + bias * G,  weight.grad = f * N,  bias.grad = f * G
//
// An RMSNorm has neither mean(h) nor mean. G and N are the sums of g and of g * n over a window's
// rows. Two sums serve four gradients, because f is the same in those rows wherever there is a
// weight. All of it is Wide, and each result is rounded once. The statistics are computed again,
// which costs no memory traffic, and in one pass unless a row's mean is so large that its square
// would cancel most of the variance.
#pragma once

#include "norm.h"
#include "vendor/rows/row_block.cuh"

namespace samebits::norm {

using row_block::fused;
using row_block::total;
using row_block::widened;

// By window. Those that have no data are not wanted.
struct Slots {
  Batch shift, scale, weight, bias;
};

template <typename T, typename A, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    backward(const __grid_constant__ ModulatedNorm job, const __grid_constant__ NormGradients grads,
             const RowWindows windows, const __grid_constant__ Slots slots) {
  using W = Wide<T>;
  using Floats = Pack<W, kColumns>;
  const auto all = [](W value) { return filled<kColumns>(value); };
  const Window window = windows.at(job.rows, blockIdx.x);
  // Threads past the row's end stay for the barriers. They add zeros, and write nothing.
  const bool in_row = threadIdx.x * kColumns < static_cast<int>(job.x.width);
  const int column = in_row ? threadIdx.x * kColumns : 0;
  const W per_column = W{1} / static_cast<int>(job.x.width);
  const bool centred = job.norm == Norm::kLayer;

  const auto parameter = [&](const Batch& vector, W absent) {
    return vector.data ? convert<W>(read<A, kColumns, true>(vector, 0, 0, column)) : all(absent);
  };
  const auto f_at = [&](Place at) {
    const auto scale = job.scale.of<T, A>(at, window.choice, column);
    return job.scale ? all(job.add_one) + scale.template read<kColumns, W>() : all(1);
  };
  const Place first{window.batch, window.begin};
  Floats factor = f_at(first) * parameter(job.weight, 1), g_sum{}, gn_sum{};

  row_block::BlockSums<W, 4> sum_over_block;
  const Cursor<T> x_grad(grads.x, {window.batch, 0}, column);
  const bool writes_x = in_row && grads.x.data;

  const auto row = [&](Place at, const auto& packed_g, const auto& packed_x) {
    if (job.scale.per_row) factor = f_at(at);
    const Floats g = widened<W>(packed_g), h = g * factor;
    Floats x = widened<W>(packed_x);
    W mean, mean_h, variance, covariance;
    const auto measure = [&] {
      W sums[] = {rms_norm::add_products(W{0}, x, x), rms_norm::add_products(W{0}, h, x), total(x),
                  total(h)};
      sum_over_block(sums);
      mean = centred ? sums[2] * per_column : 0, mean_h = centred ? sums[3] * per_column : 0;
      variance = fma(-mean, mean, sums[0] * per_column);
      covariance = fma(-mean, mean_h, sums[1] * per_column);
    };
    measure();
    if (centred && !(mean * mean <= variance && isfinite(variance))) {
      if (in_row) x = x - all(mean);
      measure();
      if (variance < 0) variance = 0;  // In a constant row, only rounding errors are left.
    }

    const W rstd = rsqrt(variance + job.eps);
    const Floats n = fused(x, all(rstd), all(-mean * rstd));
    if (writes_x) {
      const Floats along_n = fused(n, all(-covariance * rstd * rstd), all(-mean_h * rstd));
      Floats of_x = fused(h, all(rstd), along_n);
      if (grads.residual.data) {
        // No registers are left to hold it across the sums, so it waits in L2.
        const Cursor<T> from(grads.residual, at, column);
        of_x = of_x + widened<W>(from.template stream<kColumns>());
        if (at.position + 1 < window.end) row_block::prefetch(from.at + grads.residual.row_stride);
      }
      x_grad.write(convert<T>(of_x), at.position * grads.x.row_stride);
    }
    if (job.scale.per_row && in_row && grads.scale.data) {
      Cursor<T>(grads.scale, at, column).write(convert<T>(g * n));
    }
    gn_sum = fused(g, n, gn_sum), g_sum = g_sum + g;
  };
  row_block::for_each_row<T>(job.rows, window, grads.out, job.x, row);

  const auto leave = [&](const Batch& to, auto sums) {
    if (in_row && to.data) write<true>(to, 0, blockIdx.x, column, sums());
  };
  leave(slots.shift, [&] { return g_sum; });
  leave(slots.scale, [&] {
    const Floats weighted = parameter(job.weight, 1) * gn_sum;
    return job.bias.data ? weighted + parameter(job.bias, 0) * g_sum : weighted;
  });
  leave(slots.weight, [&] { return f_at(first) * gn_sum; });
  leave(slots.bias, [&] { return f_at(first) * g_sum; });
}

}  // namespace samebits::norm
