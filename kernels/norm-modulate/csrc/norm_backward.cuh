// With g the output's gradient, f = 1 + scale, h = g * f * weight and n = rstd * (x - mean):
//
//   x.grad = rstd * (h - mean(h) - n * mean(h * n)),  an RMSNorm having neither mean(h) nor mean
//   shift.grad = G,  scale.grad = weight * N + bias * G,  weight.grad = f * N,  bias.grad = f * G
//
// G and N are the sums of g and of g * n over a window's rows. Two sums serve four gradients,
// because f is the same in those rows wherever there is a weight. All of it is Wide, and each
// result is rounded once. The statistics are computed again, which costs no memory traffic.
#pragma once

#include "norm.h"
#include "vendor/row_block.cuh"

namespace samebits::norm {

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
  const bool in_row = threadIdx.x * kColumns < job.x.width;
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

  const auto row = [&](Place at, const auto& packed_g, const auto& packed_x, int turn) {
    if (job.scale.per_row) factor = f_at(at);
    Floats d = convert<W>(packed_x);
    if (centred) {
      W sum[1] = {};
      for (W value : d.at) sum[0] += value;
      row_block::sum_over_block(sum, turn);
      if (in_row) d = d - all(sum[0] * per_column);
    }
    const Floats h = convert<W>(packed_g) * factor;
    W sums[4] = {rms_norm::add_products(W{0}, d, d), rms_norm::add_products(W{0}, h, d)};
    for (W value : h.at) sums[2] += value;
    row_block::sum_over_block(sums, turn);

    const rms_norm::Row<W> statistics(sums[0], sums[1], per_column, job.eps);
    const Floats g = convert<W>(rms_norm::again(packed_g));
    if (in_row && grads.x.data) {
      const Floats centred_h = g * factor - all(centred ? sums[2] * per_column : 0);
      Cursor<T>(grads.x, at, column).write(convert<T>(statistics.x_grad(centred_h, d)));
    }
    if (in_row && job.scale.per_row && grads.scale.data) {
      Cursor<T>(grads.scale, at, column).write(convert<T>(g * all(statistics.rstd) * d));
    }
    statistics.add_terms(gn_sum, g, d);
    g_sum = g_sum + g;
  };
  const bool prefetches = blockDim.x <= 512;  // In a wider row the arithmetic sets the pace.
  row_block::for_each_row<T>(job.rows, window, grads.out, job.x, prefetches, row);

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
