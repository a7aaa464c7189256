// out = r(r(n * r(1 + scale)) + shift), where n is one of
//
//   layer          r(fma(weight, rstd * (x - mean), bias))
//   rms            r(weight * (rstd * x))
//   diffusers_rms  r(r(rstd * x) * weight)
//
// r() rounds to A, as eager PyTorch does on tensors of A, so no other FMA. A is T, or float if only
// the result is rounded to T. float_rms is rms with a float weight, and rounds to T. A block takes
// a Tile, so x is read once, and what its rows share stays in L1.
#pragma once

#include "layer_norm.cuh"
#include "mean_square.cuh"
#include "norm.h"

namespace samebits::norm {

using row_block::widened;

// What follows the norm's statistics.
struct Steps {
  static constexpr int kWeight = 1, kRoundFirst = 2, kBias = 4;
  static constexpr int kScale = 8, kScaleTable = 16, kShift = 32, kShiftTable = 64;
  static constexpr int kRoundsNorm = 128;
  int bits;

  __device__ __forceinline__ Steps(int bits) : bits(bits) {}

  __device__ __forceinline__ explicit Steps(const ModulatedNorm& job)
      : bits((job.weight.data ? kWeight | (job.norm == Norm::kDiffusersRms) * kRoundFirst : 0) |
             (job.bias.data ? kBias : 0) | (job.scale ? kScale : 0) | (job.shift ? kShift : 0) |
             (job.scale.table.data ? kScaleTable : 0) | (job.shift.table.data ? kShiftTable : 0) |
             (job.rounds_norm ? kRoundsNorm : 0)) {}

  __device__ __forceinline__ bool has(int step) const { return bits & step; }
};

// Lane l has the mean and rstd of row l % kRows.
template <typename A, typename T, int kGroups>
__device__ __forceinline__ void write_rows(const ModulatedNorm& job, const Steps& steps,
                                           const row_block::Tile<T, kGroups>& x, float means,
                                           float rstds, const Batch& out) {
  using Tile = row_block::Tile<T, kGroups>;
  // x + -0 is x, for either zero.
  const auto one = convert<A>(filled<kGroup>(job.add_one ? 1.0f : -0.0f));
  const int first = Tile::column(0), left = static_cast<int>(job.x.width) - first;
  const auto sum = [](const auto& terms) {
    return terms.has_table ? terms.table + widened<A>(terms.value) : widened<A>(terms.value);
  };
  const Cursor<A> weights(job.weight, {}, first), biases(job.bias, {}, first);
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    if (!Tile::has(job.rows, r)) break;
    const auto mean = filled<kGroup>(__shfl_sync(kAllLanes, means, r));
    const auto rstd = filled<kGroup>(__shfl_sync(kAllLanes, rstds, r));
    const Place at = Tile::place(job.rows, r);
    const int choice = job.rows.choice_of(at);
    auto scale = job.scale.of<T, A>(at, choice, first),
         shift = job.shift.of<T, A>(at, choice, first);
    scale.has_table = steps.has(Steps::kScaleTable),
    shift.has_table = steps.has(Steps::kShiftTable);
    const Cursor<T> to(out, at, first);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const int offset = i * Tile::kStep;
      if (offset + kGroup > left) break;
      const auto scales = scale.template load<kGroup>(offset, steps.has(Steps::kScale));
      const auto shifts = shift.template load<kGroup>(offset, steps.has(Steps::kShift));
      auto n = rstd * (widened<float>(rms_norm::optimization_barrier(x.at[r][i])) - mean);
      if (steps.has(Steps::kWeight)) {
        if (steps.has(Steps::kRoundFirst)) n = widened<float>(convert<A>(n));
        const auto weight = widened<float>(weights.template read<kGroup>(offset));
        auto bias = filled<kGroup>(-0.0f);
        if (steps.has(Steps::kBias)) bias = widened<float>(biases.template read<kGroup>(offset));
        n = row_block::fused(weight, n, bias);
      }
      if (!std::is_same_v<A, T> && steps.has(Steps::kRoundsNorm)) {
        auto rounded = convert<T>(n);
        if (steps.has(Steps::kScale))
          rounded = formula::scaled(rounded, convert<T>(one), scales.value);
        to.write(steps.has(Steps::kShift) ? rounded + shifts.value : rounded, offset);
        continue;
      }
      auto result = convert<A>(n);
      if (steps.has(Steps::kScale)) result = formula::scaled(result, one, sum(scales));
      if (steps.has(Steps::kShift)) result = result + sum(shifts);
      to.write(convert<T>(result), offset);
    }
  }
}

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

  const auto finish = [&](const Steps& steps) { write_rows<A>(job, steps, x, means, rstds, out); };
  const Steps steps(job);
  if constexpr (sizeof(T) == 2) {
    // With its steps as constants, the loop has half the instructions.
    constexpr int kModulated = Steps::kScale | Steps::kShift,
                  kAffine = Steps::kWeight | Steps::kBias;
    constexpr int kTabled = kModulated | Steps::kScaleTable | Steps::kShiftTable;
    if (steps.bits == kTabled) return finish(kTabled);
    if constexpr (std::is_same_v<A, T>) {
      if (steps.bits == kModulated) return finish(kModulated);
    } else {
      constexpr int kRounded = kModulated | Steps::kWeight | Steps::kRoundsNorm;
      if (steps.bits == kAffine) return finish(kAffine);
      if (steps.bits == kRounded) return finish(kRounded);
    }
  }
  finish(steps);
}

}  // namespace samebits::norm
