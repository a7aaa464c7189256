// A row's mean and rstd with the bytes of torch's CUDA LayerNorm, for a width that 4 divides:
//
//   1. Lane t of 128 runs Welford's update over the groups t, t + 128, ... of four.
//   2. Each 32 lanes merge at distances 16 to 1, and the four warps as (0, 2), (1, 3), then those.
//   3. rstd = rsqrtf(m2 / width + eps).
//
// A merge is not symmetric: which of its products are fused is as in torch's machine code. Its mean
// is a weighted sum up to torch 2.15, and from 2.16 on a step from one mean towards the other.
#pragma once

#include "vendor/rows/row_block.cuh"

namespace samebits::layer_norm {

// m2 is the sum of the squared distances from the mean.
struct Moments {
  float mean, m2;

  // `count` includes `value`. It is a constant wherever this is unrolled, so nothing divides.
  __device__ __forceinline__ void add(float value, int count) {
    const float delta = value - mean;
    mean = fmaf(delta, 1.0f / count, mean);
    m2 = fmaf(delta, value - mean, m2);
  }
};

// The weights of a merge follow from the two counts alone, so all rows share them.
struct Merge {
  float count, upper_count, lower_share, upper_share;
  bool by_step;

  __device__ __forceinline__ Merge(float lower, float upper, bool by_step)
      : count(lower + upper), upper_count(upper), by_step(by_step) {
    const float reciprocal = __frcp_rn(fmaxf(count, 1));
    lower_share = lower * reciprocal, upper_share = upper * reciprocal;
  }

  // The merge of two results of this one, whose halves are alike. Doubling rounds nothing.
  __device__ __forceinline__ void double_counts() { count *= 2, upper_count *= 2; }

  __device__ __forceinline__ Moments operator()(Moments lower, Moments upper) const {
    const float delta = lower.mean - upper.mean;
    const float weighted = fmaf(upper.mean, upper_share, lower.mean * lower_share);
    const float stepped = upper_count ? fmaf(delta, lower_share, upper.mean) : lower.mean;
    return {by_step ? stepped : weighted,
            fmaf(delta * delta * upper_count, lower_share, lower.m2 + upper.m2)};
  }
};

// Lane l gets those of the tile's row l % kRows.
template <typename Tile, int kGroups = row_block::kMaxGroups / Tile::kRows>
__device__ __forceinline__ Moments moments_of(const Tile& x, int width, bool by_step) {
  using rms_norm::kParts;
  __shared__ Moments parts[Tile::kRows][kParts];
  __shared__ float counts[kParts];

  Moments own[Tile::kRows] = {};
  const int groups = Tile::groups_in(width);
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    if (i >= groups) break;
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) {
      const auto values = row_block::widened<float>(x.at[r][i]);
#pragma unroll
      for (int j = 0; j < kGroup; ++j) own[r].add(values.at[j], i * kGroup + j + 1);
    }
  }

  // At the usual widths all lanes have one count, and all merges the shares of the first.
  const bool alike = width % Tile::kStep == 0;
  Merge merge(groups * kGroup, __shfl_down_sync(kAllLanes, groups, kWarp / 2) * kGroup, by_step);
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const auto upper = [=](float value) { return __shfl_down_sync(kAllLanes, value, distance); };
    if (distance < kWarp / 2) {
      if (alike) {
        merge.double_counts();
      } else {
        merge = Merge(merge.count, upper(merge.count), by_step);
      }
    }
#pragma unroll
    for (Moments& row : own) row = merge(row, {upper(row.mean), upper(row.m2)});
  }
  if (lane_id() == 0) {
    counts[threadIdx.x / kWarp] = merge.count;
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) parts[r][threadIdx.x / kWarp] = own[r];
  }
  __syncthreads();
  merge.double_counts();  // To that of two warps,
  Merge even = merge, odd = merge;
  merge.double_counts();  // and to that of all four.
  if (!alike) {
    even = Merge(counts[0], counts[2], by_step), odd = Merge(counts[1], counts[3], by_step);
    merge = Merge(even.count, odd.count, by_step);
  }
  const Moments* part = parts[lane_id() % Tile::kRows];
  return merge(even(part[0], part[2]), odd(part[1], part[3]));
}

}  // namespace samebits::layer_norm
