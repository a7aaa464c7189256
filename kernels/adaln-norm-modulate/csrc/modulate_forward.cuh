// out[s] = r(r(rms_norm(x[s]) * r(1 + scale[index[s]])) + shift[index[s]])
//
// r() rounds to T, as eager PyTorch does, so no FMA. A block takes one row, and its threads are the
// 128 lanes of torch's norm: each keeps up to kGroups groups of four in registers, so x is read
// once. The weight and the tables stay in L1.
#pragma once

#include "modulate.h"
#include "vendor/rows/rms_norm.cuh"

namespace samebits::modulation {

template <typename T, bool kPacked, int kGroups>
__global__ void __launch_bounds__(rms_norm::kLanes, sizeof(T) == 2 ? 8 : 4)
    forward(const __grid_constant__ Modulated job, const Batch shift, const Batch out) {
  using namespace rms_norm;
  __shared__ float parts[kParts];
  const int batch = blockIdx.x / job.index.positions, position = blockIdx.x % job.index.positions;
  const auto column = [](int group) -> int { return (group * kLanes + threadIdx.x) * kGroup; };

  Pack<T, kGroup> x[kGroups];
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    x[i] = read_once<T, kGroup, kPacked>(job.x, batch, position, column(i));
  }
  const int row = checked_row(job.index, position);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kGroups; ++i) squares = add_squares(squares, x[i]);
  squares = warp_sum(squares);
  if (lane_id() == 0) parts[threadIdx.x / kWarp] = squares;
  __syncthreads();
  const float rstd = reciprocal_rms(combine(parts), static_cast<int>(job.x.width), job.eps);

  const auto one = convert<T>(filled<kGroup>(1.0f));
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    const auto of = [&](const Batch& table) {
      return read<T, kGroup, kPacked>(table, 0, row, column(i));
    };
    const auto normed = normalise(optimization_barrier(x[i]), of(job.weight), rstd);
    const auto scales = of(job.scale), shifts = of(shift);
    write<kPacked>(out, batch, position, column(i), formula::scaled(normed, one, scales) + shifts);
  }
}

}  // namespace samebits::modulation
