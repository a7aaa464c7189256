// out = r(r(n * r(1 + scale)) + shift), where n is one of
//
//   layer          r(fma(weight, rstd * (x - mean), bias))
//   rms            r(weight * (rstd * x))
//   diffusers_rms  r(r(rstd * x) * weight)
//
// r() rounds to A, as eager PyTorch does on tensors of A, so no other FMA. A is T, or float if only
// the result is rounded to T. A block takes a Tile, so x is read once, and what its rows share
// stays in L1.
#pragma once

#include "layer_norm.cuh"
#include "mean_square.cuh"
#include "norm.h"

namespace samebits::norm {

using rms_norm::kGroup;

// `per_column` is ATen's factor for a mean.
template <typename T, typename A, int kGroups>
__global__ void __launch_bounds__(rms_norm::kLanes, sizeof(T) == 2 ? 7 : 4)
    forward(const __grid_constant__ ModulatedNorm job, const Batch out, float per_column) {
  using Tile = row_block::Tile<T, kGroups>;
  const Tile x(job.x, job.rows);
  const int width = job.x.width;

  float means = 0, rstds;  // Lane l has those of row l % kRows.
  if (job.norm == Norm::kLayer) {
    const auto moments = layer_norm::moments_of(x, width, job.merges_by_step);
    means = moments.mean, rstds = rms_norm::reciprocal_rms(moments.m2, width, job.eps);
  } else if (job.norm == Norm::kRms) {
    rstds = x.reciprocal_rms(width, job.eps);
  } else {
    rstds = rsqrtf(mean_square::sum_of(x, width) * per_column + job.eps);
  }

  // x + -0 is x, for either zero.
  const auto one = convert<A>(filled<kGroup>(job.add_one ? 1.0f : -0.0f));
  const int first = Tile::column(0);
  const Cursor<A> weights(job.weight, {}, first), biases(job.bias, {}, first);
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    if (!Tile::has(job.rows, r)) break;
    const auto mean = filled<kGroup>(__shfl_sync(kAllLanes, means, r));
    const auto rstd = filled<kGroup>(__shfl_sync(kAllLanes, rstds, r));
    const Place at = Tile::place(job.rows, r);
    const int choice = job.rows.choice_of(at);
    const auto scale = job.scale.of<T, A>(at, choice, first);
    const auto shift = job.shift.of<T, A>(at, choice, first);
    const Cursor<T> to(out, at, first);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (Tile::column(i) >= width) break;
      const int offset = i * Tile::kStep;
      auto n = rstd * (convert<float>(rms_norm::again(x.at[r][i])) - mean);
      if (job.weight.data) {
        if (job.norm == Norm::kDiffusersRms) n = convert<float>(convert<A>(n));
        const auto weight = convert<float>(weights.template read<kGroup>(offset));
        auto bias = filled<kGroup>(-0.0f);
        if (job.bias.data) bias = convert<float>(biases.template read<kGroup>(offset));
#pragma unroll
        for (int j = 0; j < kGroup; ++j) n.at[j] = fmaf(weight.at[j], n.at[j], bias.at[j]);
      }
      auto result = convert<A>(n);
      if (job.scale) result = result * (one + scale.template read<kGroup>(offset));
      if (job.shift) result = result + shift.template read<kGroup>(offset);
      to.write(convert<T>(result), offset);
    }
  }
}

}  // namespace samebits::norm
