// The rotation's transpose takes the output's gradient g to t = g * cos + partner(g * s). Then
//
//   x.grad is RMSNorm's for h = t * weight,  weight.grad = sum(t * rstd * x)
//
// All of it is Wide, and each result is rounded once. A block takes a window, so g and x are read
// once. rstd is computed again, which costs no memory traffic.
#pragma once

#include "angles.cuh"
#include "vendor/rows/row_block.cuh"

namespace samebits::rotary {

using row_block::fused;
using row_block::widened;

template <typename T, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    backward(const Rotated job, const __grid_constant__ Stream stream,
             const __grid_constant__ RotatedGradients grads, const RowWindows windows,
             const Batch slots) {
  using W = Wide<T>;
  using Floats = Pack<W, kColumns>;
  // Threads past the row's end stay for the sums. They add zeros, and write nothing.
  const bool in_row = threadIdx.x * kColumns < static_cast<int>(stream.x.width);
  const int column = in_row ? threadIdx.x * kColumns : 0, normed = stream.weight.width;
  const bool by_head = stream.by_head;
  const W per_column = W{1} / normed;
  const auto weight =
      read<T, kColumns, true>(stream.weight, 0, 0, by_head ? column & (normed - 1) : column);
  const Window window = windows.at(stream.rows, blockIdx.x);
  __shared__ StagedAngles<kColumns> staged;
  row_block::BlockSums<W, 2> sum_over_block;
  const Cursor<T> x_grad(grads.x, {window.batch, 0}, column);
  const bool writes_x = in_row && grads.x.data;
  Floats weight_sum{};

  const auto row = [&](Place at, const auto& packed_g, const auto& packed_x) {
    Floats t = widened<W>(packed_g);
    const auto rotate_back = [&](const auto& cos, const auto& sin) {
      if (job.rotation == Rotation::kHalves) {
        t = fused(t, convert<W>(cos), other_half(job, t * convert<W>(sin)));
      } else {
        t = fused(t, convert<W>(cos), neighbours(t * convert<W>(sin)));
      }
    };
    if (stream.cos.head_stride || stream.sin.head_stride) {
      prefetch_angles(job, stream, {at.batch, min(at.position + 2, window.end - 1)}, column);
      const Angles<kColumns> angles(job, stream, at, column);
      rotate_back(angles.cos, angles.sin);
    } else if (stream.cos.data) {
      const auto angles = staged.at(job, stream, window, at.position);
      rotate_back(angles.at[0], angles.at[1]);
    }
    const Floats x = widened<W>(packed_x),
                 h = t * widened<W>(rms_norm::optimization_barrier(weight));
    W sums[2] = {rms_norm::add_products(W{0}, x, x), rms_norm::add_products(W{0}, h, x)};
    if (by_head) {
#pragma unroll
      for (int distance = kWarpHead / kColumns / 2; distance > 0; distance /= 2) {
        if (distance * kColumns >= normed) continue;
        for (W& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
      }
    } else {
      sum_over_block(sums);
    }
    const rms_norm::Row<W> statistics(sums[0], sums[1], per_column, stream.eps);
    if (writes_x) {
      x_grad.write(convert<T>(statistics.x_grad(h, x)), at.position * grads.x.row_stride);
    }
    statistics.add_terms(weight_sum, t, x);
  };
  row_block::for_each_row<T>(stream.rows, window, grads.out, stream.x, row);
  if (in_row && slots.data) write<true>(slots, 0, blockIdx.x, column, weight_sum);
}

}  // namespace samebits::rotary
