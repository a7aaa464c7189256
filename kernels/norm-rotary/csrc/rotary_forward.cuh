// With n a channel of the norm's result, p its partner and s the signed sine:
//
//   pairs    out = r(n * cos + p * s)
//   complex  out = r(fma(n, cos, p * s)) in an even channel, and as halves in an odd one
//   halves   out = r(fma(p, s, n * cos))
//
// r() rounds to T, and the rest is float32. torch's norm is n = r(weight * (rstd * x)), and
// diffusers' is r(r(rstd * x) * weight). grid.y is the stream, and a block takes a Tile of it. Each
// group of a warp is then one head of 128, so a norm per head needs no barrier.
#pragma once

#include "angles.cuh"
#include "vendor/row_block.cuh"

namespace samebits::rotary {

using rms_norm::kGroup;

static_assert(kWarpHead == kWarp * kGroup && kWidest == row_block::kMaxWidth);

// Lane l gets that of the head in the warp's group l / 2, counted along the tile's rows. For one
// head, torch's norm adds by FMA, and ATen's mean adds rounded squares; both then fold alike.
template <typename T, int kGroups>
__device__ __forceinline__ float rstd_by_head(const row_block::Tile<T, kGroups>& x, Norm norm,
                                              float eps) {
  float squares[row_block::kMaxGroups];
#pragma unroll
  for (int k = 0; k < row_block::kMaxGroups; ++k) {
    const auto v = convert<float>(x.at[k / kGroups][k % kGroups]), square = v * v;
    squares[k] = norm == Norm::kRms ? rms_norm::add_products(0.0f, v, v)
                                    : square.at[0] + square.at[1] + square.at[2] + square.at[3];
  }
  return rms_norm::reciprocal_rms(rms_norm::warp_sums(squares), kWarpHead, eps);
}

template <int N>
__device__ __forceinline__ Pack<float, N> rotate(const Rotated& job, const Angles<N>& angles,
                                                 const Pack<float, N>& n) {
  const Pack<float, N> p = partners(job, n);
  if (job.rotation == Rotation::kPairs) return n * angles.cos + p * angles.sin;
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

template <typename T, int kGroups>
__global__ void __launch_bounds__(rms_norm::kLanes, sizeof(T) == 2 ? 6 : 4)
    forward(const Rotated job, const __grid_constant__ Streams streams) {
  using Tile = row_block::Tile<T, kGroups>;
  const Stream& stream = streams.of[blockIdx.y];
  if (!Tile::has(stream.rows, 0)) return;
  const Tile x(stream.x, stream.rows);
  Tile::prefetch_later(stream.x, stream.rows);
  const int width = stream.x.width, warp = warp_id();
  const bool by_head = stream.by_head;
  const bool angles_by_head = stream.cos.head_stride || stream.sin.head_stride;

  // Lanes past the row's end stay for the shuffles, on the first column's weights and angles.
  const int first = Tile::column(0), own = first < width ? first : 0;
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    prefetch_angles(job, stream, Tile::place(stream.rows, r), own);
  }
  const float rstds =
      by_head ? rstd_by_head(x, job.norm, stream.eps) : x.reciprocal_rms(width, stream.eps);

  const Cursor<T> weights(stream.weight, {}, by_head ? lane_id() * kGroup : own);
  auto weight = weights.template read<kGroup>();
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r) {
    if (!Tile::has(stream.rows, r)) break;
    const Place at = Tile::place(stream.rows, r);
    const Cursor<T> to(streams.out[blockIdx.y], at, first);
    const float row_rstd = __shfl_sync(kAllLanes, rstds, r);
    Angles<kGroup> angles;  // A thread has the same channels of every head that it meets.
    if (stream.cos.data) angles = {job, stream, at, own};
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (i * Tile::kStep + warp * kWarpHead >= width) break;
      const bool in_row = Tile::column(i) < width;
      if (in_row && !by_head) weight = weights.template read<kGroup>(i * Tile::kStep);
      if (in_row && angles_by_head && i > 0) angles.advance(stream, Tile::kStep >> job.head_bits);
      const float rstd = by_head ? __shfl_sync(kAllLanes, rstds, 2 * (r * kGroups + i)) : row_rstd;
      const auto scaled = filled<kGroup>(rstd) * convert<float>(rms_norm::again(x.at[r][i]));
      auto result = job.norm == Norm::kRms ? convert<T>(convert<float>(weight) * scaled)
                                           : convert<T>(scaled) * weight;
      if (stream.cos.data) result = convert<T>(rotate(job, angles, convert<float>(result)));
      if (in_row) to.write(result, i * Tile::kStep);
    }
  }
}

}  // namespace samebits::rotary
