// With n a channel of the norm's result, p its partner and s the signed sine:
//
//   pairs    out = r(n * cos + p * s)
//   complex  out = r(fma(n, cos, p * s)) in an even channel, and as halves in an odd one
//   halves   out = r(fma(p, s, n * cos))
//
// r() rounds to T, and the rest is float32. torch's norm is n = r(weight * (rstd * x)), and
// diffusers' is r(r(rstd * x) * weight). grid.y is the stream, and a block takes a Tile of it. Each
// group of a warp is then one head of 128 or two of 64, so a norm per head needs no barrier.
#pragma once

#include "angles.cuh"
#include "vendor/rows/row_block.cuh"

namespace samebits::rotary {

using row_block::widened;

static_assert(kWarpHead == kWarp * kGroup);

// Lane l gets that of the head in the warp's group l / 2, counted along the tile's rows. For one
// head, torch's norm adds by FMA, and ATen's mean adds rounded squares; both then fold alike.
template <typename T, int kGroups>
__device__ __forceinline__ float rstd_by_head(const row_block::Tile<T, kGroups>& x, Norm norm,
                                              float eps) {
  float squares[row_block::kMaxGroups];
#pragma unroll
  for (int k = 0; k < row_block::kMaxGroups; ++k) {
    const auto v = widened<float>(x.at[k / kGroups][k % kGroups]), square = v * v;
    squares[k] = norm == Norm::kRms ? rms_norm::add_products(0.0f, v, v)
                                    : square.at[0] + square.at[1] + square.at[2] + square.at[3];
  }
  return rms_norm::reciprocal_rms(rms_norm::warp_sums(squares), kWarpHead, eps);
}

// Lane l of each half warp gets that of its head in group l. ATen's mean of 64 squares folds them
// at distances 32 to 1, of which the last two lie within a lane.
template <typename T, int kGroups>
__device__ __forceinline__ float rstd_by_small_head(const row_block::Tile<T, kGroups>& x,
                                                    float eps) {
  float sums[kGroup];
#pragma unroll
  for (int j = 0; j < kGroup; ++j) {
    float squares[row_block::kMaxGroups];
#pragma unroll
    for (int k = 0; k < row_block::kMaxGroups; ++k) {
      const auto pack = rms_norm::optimization_barrier(x.at[k / kGroups][k % kGroups]);
      const float value = widened<float>(pack).at[j];
      squares[k] = value * value;
    }
    sums[j] = rms_norm::warp_sums<kSmallHead / kGroup>(squares);
  }
  return rms_norm::reciprocal_rms(rms_norm::combine(sums), kSmallHead, eps);
}

// The groups that a warp takes, since lanes past the row's end stay for the shuffles.
template <typename Tile>
__device__ __forceinline__ int groups_of_warp(int width) {
  return __shfl_sync(kAllLanes, Tile::groups_in(width), 0);
}

// In place. kHead is the size of a head that has its own norm, or 0.
template <int kHead, typename T, int kGroups>
__device__ __forceinline__ void normalise(row_block::Tile<T, kGroups>& x, Norm norm,
                                          const Stream& stream) {
  using Tile = row_block::Tile<T, kGroups>;
  const int width = stream.x.width;
  constexpr bool kByHead = kHead > 0;
  constexpr int kLanes = kByHead ? kHead / kGroup : kWarp, kSpread = kLanes / row_block::kMaxGroups;
  const float rstds = kHead == kWarpHead ? rstd_by_head(x, norm, stream.eps)
                      : kByHead          ? rstd_by_small_head(x, stream.eps)
                                         : x.reciprocal_rms(width, stream.eps);
  float of_row[Tile::kRows];
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) of_row[r] = __shfl_sync(kAllLanes, rstds, r);

  const int groups = kByHead ? groups_of_warp<Tile>(width) : Tile::groups_in(width);
  const Cursor<T> weights(stream.weight, {},
                          kByHead ? lane_id() % kLanes * kGroup : Tile::column(0));
  const auto scale_all = [&](auto weighted) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (i >= groups) break;
      const auto weight = weights.template read<kGroup>(kByHead ? 0 : i * Tile::kStep);
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r) {
        const float rstd = kByHead
                               ? __shfl_sync(kAllLanes, rstds, kSpread * (r * kGroups + i), kLanes)
                               : of_row[r];
        x.at[r][i] = weighted(
            filled<kGroup>(rstd) * widened<float>(rms_norm::optimization_barrier(x.at[r][i])),
            weight);
      }
    }
  };
  if (kHead != kSmallHead && norm == Norm::kRms) {
    scale_all([](auto scaled, auto weight) {
      return formula::weighted<T>(widened<float>(weight), scaled);
    });
  } else {
    scale_all([](auto scaled, auto weight) { return convert<T>(scaled) * weight; });
  }
}

template <int N>
__device__ __forceinline__ Pack<float, N> rotate(const Rotated& job, const Angles<N>& angles,
                                                 const Pack<float, N>& n) {
  const Pack<float, N> p = job.rotation == Rotation::kHalves ? other_half(job, n) : neighbours(n);
  if (job.rotation == Rotation::kPairs) return formula::rotated(n, angles.cos, p, angles.sin);
  Pack<float, N> out;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    const float cos = angles.cos.at[j], sin = angles.sin.at[j];
    out.at[j] = job.rotation == Rotation::kComplex && j % 2 == 0
                    ? fmaf(n.at[j], cos, p.at[j] * sin)
                    : fmaf(p.at[j], sin, n.at[j] * cos);
  }
  return out;
}

// A thread has the same channels of every head that it meets.
template <bool kAnglesByHead, typename T, int kGroups>
__device__ __forceinline__ void write_rotated(const Rotated& job, const Stream& stream,
                                              const Pack<T, kGroup> (&row)[kGroups],
                                              Angles<kGroup> angles, const Cursor<T>& to) {
  using Tile = row_block::Tile<T, kGroups>;
  const int own = Tile::groups_in(stream.x.width);
  const int groups = job.rotation == Rotation::kHalves ? groups_of_warp<Tile>(stream.x.width) : own;
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    if (i >= groups) break;
    if (kAnglesByHead && i > 0 && i < own) angles.advance(stream, Tile::kStep >> job.head_bits);
    const auto rotated = rotate(job, angles, widened<float>(row[i]));
    if (i < own) to.write(convert<T>(rotated), i * Tile::kStep);
  }
}

// For a float32 weight of each head, beside a half x. All heads have the same angles.
template <typename T, int kGroups>
__device__ __forceinline__ void write_from_floats(const Rotated& job, const Stream& stream,
                                                  const row_block::Tile<T, kGroups>& x,
                                                  const Batch& out, int column) {
  using Tile = row_block::Tile<T, kGroups>;
  const float rstds = rstd_by_head(x, Norm::kRms, stream.eps);
  const auto weight = Cursor<float>(stream.weight, {}, lane_id() * kGroup).read<kGroup>();
  const int groups = groups_of_warp<Tile>(stream.x.width);
  Rotated in_pairs = job;
  in_pairs.rotation = Rotation::kPairs;
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    if (!Tile::has(stream.rows, r)) break;
    const Place at = Tile::place(stream.rows, r);
    const Cursor<T> to(out, at, column);
    const auto write_all = [&](auto finished) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        if (i >= groups) break;
        const auto rstd = filled<kGroup>(__shfl_sync(kAllLanes, rstds, 2 * (r * kGroups + i)));
        const auto n = weight * (rstd * widened<float>(rms_norm::optimization_barrier(x.at[r][i])));
        const auto rounded = job.round_once ? n : widened<float>(convert<T>(n));
        to.write(convert<T>(finished(rounded)), i * Tile::kStep);
      }
    };
    if (stream.cos.data) {
      const Angles<kGroup> angles(in_pairs, stream, at, column);
      write_all([&](auto n) { return rotate(in_pairs, angles, n); });
    } else {
      write_all([](auto n) { return n; });
    }
  }
}

// Each choice is made once, outside the loops over groups, where it would double the instructions.
template <typename T, int kGroups>
__global__ void __launch_bounds__(rms_norm::kLanes, sizeof(T) == 2 ? 6 : 4)
    forward(const Rotated job, const __grid_constant__ Streams streams) {
  using Tile = row_block::Tile<T, kGroups>;
  const Stream& stream = streams.of[blockIdx.y];
  if (!Tile::has(stream.rows, 0)) return;
  Tile x(stream.x, stream.rows);

  // Lanes past the row's end stay for the shuffles, on the first column's angles.
  const int width = stream.x.width, first = Tile::column(0), own = first < width ? first : 0;
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    prefetch_angles(job, stream, Tile::place(stream.rows, r), own);
  }
  if constexpr (sizeof(T) == 2) {
    if (job.norm == Norm::kFloatRms) {
      return write_from_floats(job, stream, x, streams.out[blockIdx.y], own);
    }
  }
  if (!stream.by_head) {
    normalise<0>(x, job.norm, stream);
  } else if (stream.weight.width == kWarpHead) {
    normalise<kWarpHead>(x, job.norm, stream);
  } else {
    normalise<kSmallHead>(x, job.norm, stream);
  }

#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    if (!Tile::has(stream.rows, r)) break;
    const Place at = Tile::place(stream.rows, r);
    const Cursor<T> to(streams.out[blockIdx.y], at, first);
    if (!stream.cos.data) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        if (Tile::column(i) < width) to.write(x.at[r][i], i * Tile::kStep);
      }
      continue;
    }
    const Angles<kGroup> angles(job, stream, at, own);
    const auto write_as = [&](Rotation rotation) {
      Rotated known = job;
      known.rotation = rotation;
      write_rotated<false>(known, stream, x.at[r], angles, to);
    };
    if (stream.cos.head_stride || stream.sin.head_stride) {
      write_rotated<true>(job, stream, x.at[r], angles, to);
    } else if (job.rotation == Rotation::kPairs) {
      write_as(Rotation::kPairs);
    } else if (job.rotation == Rotation::kComplex) {
      write_as(Rotation::kComplex);
    } else {
      write_as(Rotation::kHalves);
    }
  }
}

}  // namespace samebits::rotary
