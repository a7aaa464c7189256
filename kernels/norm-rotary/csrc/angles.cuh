// What a thread needs to rotate N neighbouring channels: their angles, and their partners.
//
// A channel's partner is its neighbour, or the same channel of the head's other half. A head never
// spans two warps, so the other half is one shuffle away.
#pragma once

#include "rotary.h"
#include "vendor/rows/row_block.cuh"

namespace samebits::rotary {

__device__ __forceinline__ const float* entry(const Rotated& job, const Table& table, Place at,
                                              int column) {
  const int head = column >> job.head_bits, channel = column - (head << job.head_bits);
  return table.data + at.batch * table.batch_stride + at.position * table.row_stride +
         head * table.head_stride + ((channel & table.mask) >> table.shift) * table.step;
}

// Where all heads have the same angles, one warp asks for them.
__device__ __forceinline__ void prefetch_angles(const Rotated& job, const Stream& stream, Place at,
                                                int column) {
  if (!stream.cos.data || (threadIdx.x >= kWarp && !stream.cos.head_stride)) return;
  row_block::prefetch(entry(job, stream.cos, at, column));
  row_block::prefetch(entry(job, stream.sin, at, column));
}

template <int N>
class Angles {
 public:
  Pack<float, N> cos, sin;  // The sine has the sign with which it multiplies the partner.

  __device__ __forceinline__ Angles(const Rotated& job, const Stream& stream, Place at,
                                    int column) {
    const int channel = column & ((1 << job.head_bits) - 1);
    const auto of = [&](const Table& table, const float*& first) {
      first = entry(job, table, at, column);
      if (table.packed) return pack_at(first);
      Pack<float, N> entries;
      if (table.shift) {
#pragma unroll
        for (int j = 0; j < N / 2; ++j) {
          entries.at[2 * j] = entries.at[2 * j + 1] = __ldg(first + j * table.step);
        }
      } else {
#pragma unroll
        for (int j = 0; j < N; ++j) entries.at[j] = __ldg(first + j * table.step);
      }
      return entries;
    };
    const bool halves = job.rotation == Rotation::kHalves;
    even_sign_ = !halves || channel >> (job.head_bits - 1) == 0 ? -1 : 1;
    odd_sign_ = halves ? even_sign_ : 1;
    cos = of(stream.cos, cos_), sin = with_signs(of(stream.sin, sin_));
  }

  // To the same channels, so many heads on. It is for tables by head, which are packed.
  __device__ __forceinline__ void advance(const Stream& stream, int heads) {
    cos = pack_at(cos_ += heads * stream.cos.head_stride);
    sin = with_signs(pack_at(sin_ += heads * stream.sin.head_stride));
  }

 private:
  static __device__ __forceinline__ Pack<float, N> pack_at(const float* first) {
    return Line<float>{const_cast<float*>(first), 1, N}.read<N, true>(0);
  }

  __device__ __forceinline__ Pack<float, N> with_signs(Pack<float, N> sines) const {
#pragma unroll
    for (int j = 0; j < N; ++j) sines.at[j] *= j % 2 ? odd_sign_ : even_sign_;
    return sines;
  }

  const float *cos_, *sin_;
  float even_sign_, odd_sign_;
};

// Where all heads have the same angles, a block works out those of several rows at once.
template <int N>
struct StagedAngles {
  static constexpr int kRows = 16, kPlaces = kWarpHead / N, kQuads = 2 * N / 4;
  using Both = Pack<Pack<float, N>, 2>;  // The cosines and the sines.

  float4 quads[kRows][kQuads][kPlaces];

  // The whole block calls it for each position of a window, in order. Thread t gets those of the
  // N columns from t * N on.
  __device__ __forceinline__ Both at(const Rotated& job, const Stream& stream, const Window& window,
                                     int position) {
    const int row = (position - window.begin) % unsigned{kRows};
    if (row == 0) stage(job, stream, {window.batch, position}, min(kRows, window.end - position));
    float4 own[kQuads];
#pragma unroll
    for (int i = 0; i < kQuads; ++i) own[i] = quads[row][i][threadIdx.x % kPlaces];
    return same_bits<Both>(own);
  }

 private:
  __device__ __forceinline__ void stage(const Rotated& job, const Stream& stream, Place first,
                                        int rows) {
    __syncthreads();
    for (int task = threadIdx.x; task < rows * kPlaces; task += blockDim.x) {
      const int row = task / kPlaces, place = task % kPlaces;
      const Angles<N> angles(job, stream, {first.batch, first.position + row}, place * N);
      const Pack<float, N> both[] = {angles.cos, angles.sin};
      const auto own = same_bits<Pack<float4, kQuads>>(both);
#pragma unroll
      for (int i = 0; i < kQuads; ++i) quads[row][i][place] = own.at[i];
    }
    __syncthreads();
  }
};

template <typename W, int N>
__device__ __forceinline__ Pack<W, N> neighbours(const Pack<W, N>& own) {
  Pack<W, N> theirs;
#pragma unroll
  for (int j = 0; j < N; ++j) theirs.at[j] = own.at[j ^ 1];
  return theirs;
}

// The whole warp calls it.
template <typename W, int N>
__device__ __forceinline__ Pack<W, N> other_half(const Rotated& job, const Pack<W, N>& own) {
  const int lanes = (1 << job.head_bits) / (2 * N);
  Pack<W, N> theirs;
#pragma unroll
  for (int j = 0; j < N; ++j) theirs.at[j] = __shfl_xor_sync(kAllLanes, own.at[j], lanes);
  return theirs;
}

}  // namespace samebits::rotary
