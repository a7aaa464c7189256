// n = rms_norm(x),  out[c] = r(r(n[c] * r(cos[c])) + r(+-n[partner of c] * r(sin[c])))
//
// r() rounds to T, as eager PyTorch does, so no FMA. The sign is minus in the first half of the
// rotated channels; the channels after them are n. grid.y is q or k. A warp takes kHeads heads of
// one token, which share their angles, and loads them all before it uses the first.
#pragma once

#include "qk_lane.cuh"

namespace samebits::qk {

constexpr int kForwardWarps = 4;

template <typename L>
constexpr int kHeads = L::kPacked ? 16 / sizeof(typename L::T) : 1;

template <typename L>
__global__ void __launch_bounds__(kForwardWarps* kWarp, 8)
    forward(const __grid_constant__ QueryKey job, unsigned tasks_per_token) {
  using T = typename L::T;
  const Normed& tensor = job.tensors[blockIdx.y];
  const unsigned task = blockIdx.x * kForwardWarps + warp_id(), token = task / tasks_per_token;
  const int first = task % tasks_per_token * kHeads<L>;
  const unsigned positions = job.positions, batch = token / positions, position = token % positions;
  const int count = min(static_cast<int>(tensor.heads) - first, kHeads<L>);
  if (batch >= job.batches || count <= 0) return;

  typename L::Group x[kHeads<L>][L::kGroups], weight[L::kGroups];
#pragma unroll
  for (int h = 0; h < kHeads<L>; ++h) {
    L::template read<true>(x[h], tensor.x.line<T>(batch, position, first + min(h, count - 1)));
  }
  L::template read<false>(weight, tensor.weight.line<T>(0, 0));
  typename L::Angles angles[L::kGroups];
#pragma unroll
  for (int i = 0; i < L::kGroups; ++i) angles[i] = L::template angles<false>(job, position, i);

  float squares[kHeads<L>][L::kGroups], rstd[kHeads<L>];
#pragma unroll
  for (int h = 0; h < kHeads<L>; ++h) {
#pragma unroll
    for (int i = 0; i < L::kGroups; ++i) squares[h][i] = rms_norm::add_squares(0.0f, x[h][i]);
  }
  L::reduce(rstd, squares,
            [&](float sum) { return rms_norm::reciprocal_rms(sum, job.head_size(), job.eps); });

#pragma unroll
  for (int h = 0; h < kHeads<L>; ++h) {
    typename L::Group normed[L::kGroups], partners[L::kGroups];
#pragma unroll
    for (int i = 0; i < L::kGroups; ++i)
      normed[i] = rms_norm::normalise(rms_norm::optimization_barrier(x[h][i]), weight[i], rstd[h]);
    L::exchange(partners, normed, job);
    const Line<T> out = tensor.out.line<T>(batch, position, first + h);
#pragma unroll
    for (int i = 0; i < L::kGroups; ++i) {
      const auto turned = formula::rotated(normed[i], angles[i].cos, partners[i], angles[i].sin);
      if (h < count)
        out.template write<L::kPacked>(L::channel(i), L::choose(job, i, turned, normed[i]));
    }
  }
}

}  // namespace samebits::qk
