// n.grad[c] = g[c] * r(cos[c]) -+ g[partner of c] * r(sin[partner of c]), then RMSNorm's backward.
//
// All of it is Wide, and each result is rounded once. grid.y is q or k. A warp takes every head of
// one token, a few at a time, and sums their terms of the weight's gradient. A block adds up its
// warps' sums in order, and leaves them in a slot of its own for fold.cuh.
#pragma once

#include "qk_lane.cuh"

namespace samebits::qk {

constexpr int kBackwardWarps = 8;

template <typename L, typename W>
__device__ __forceinline__ void backward_token(const QueryKey& job, const Normed& tensor, int batch,
                                               int position,
                                               Pack<W, kGroup> (&weight_grad)[L::kGroups]) {
  using T = typename L::T;
  using Floats = Pack<W, kGroup>;
  constexpr int G = L::kGroups, kInFlight = L::kPacked && sizeof(T) == 2 ? 4 : 1;
  const int heads = tensor.heads;
  const W per_channel = W{1} / job.head_size();
  typename L::Group weight[G];
  L::template read<false>(weight, tensor.weight.line<T>(0, 0));
  typename L::Angles angles[G];
#pragma unroll
  for (int i = 0; i < G; ++i) angles[i] = L::template angles<true>(job, position, i);

  for (int first = 0; first < heads; first += kInFlight) {
    typename L::Group g[kInFlight][G], x[kInFlight][G];
#pragma unroll
    for (int h = 0; h < kInFlight; ++h) {
      const int head = min(first + h, heads - 1);
      L::template read<true>(g[h], tensor.out.line<T>(batch, position, head));
      L::template read<true>(x[h], tensor.x.line<T>(batch, position, head));
    }
    Floats of_norm[kInFlight][G];
    W parts[2 * kInFlight][G], sums[2 * kInFlight];
    const auto scaled = [&](int h, int i) { return of_norm[h][i] * convert<W>(weight[i]); };
#pragma unroll
    for (int h = 0; h < kInFlight; ++h) {
      typename L::Group partners[G];
      L::exchange(partners, g[h], job);
#pragma unroll
      for (int i = 0; i < G; ++i) {
        const Floats own = convert<W>(g[h][i]);
        const Floats turned =
            own * convert<W>(angles[i].cos) + convert<W>(partners[i]) * convert<W>(angles[i].sin);
        of_norm[h][i] = L::choose(job, i, turned, own);
        parts[2 * h][i] = rms_norm::add_squares(W{0}, x[h][i]);
        parts[2 * h + 1][i] = rms_norm::add_products(W{0}, scaled(h, i), convert<W>(x[h][i]));
      }
    }
    L::reduce(sums, parts, [](W sum) { return sum; });
#pragma unroll
    for (int h = 0; h < kInFlight; ++h) {
      if (first + h >= heads) break;
      const rms_norm::Row<W> row(sums[2 * h], sums[2 * h + 1], per_channel, job.eps);
      const Line<T> x_grad = tensor.x_grad.line<T>(batch, position, first + h);
#pragma unroll
      for (int i = 0; i < G; ++i) {
        const Floats wide_x = convert<W>(rms_norm::optimization_barrier(x[h][i]));
        x_grad.template write<L::kPacked>(L::channel(i),
                                          convert<T>(row.x_grad(scaled(h, i), wide_x)));
        row.add_terms(weight_grad[i], of_norm[h][i], wide_x);
      }
    }
  }
}

template <typename L>
__global__ void __launch_bounds__(kBackwardWarps* kWarp, L::kPacked ? 3 : 1)
    backward(const __grid_constant__ QueryKey job, Wide<typename L::T>* partials) {
  using W = Wide<typename L::T>;
  __shared__ Pack<W, kGroup> sums[kBackwardWarps][L::kGroups * kWarp];
  const unsigned token = blockIdx.x * kBackwardWarps + warp_id(), positions = job.positions;
  Pack<W, kGroup> weight_grad[L::kGroups] = {};
  if (token / positions < job.batches) {
    backward_token<L>(job, job.tensors[blockIdx.y], token / positions, token % positions,
                      weight_grad);
  }
#pragma unroll
  for (int i = 0; i < L::kGroups; ++i) sums[warp_id()][L::channel(i) / kGroup] = weight_grad[i];
  __syncthreads();

  W* slot = partials + (int64_t{blockIdx.y} * gridDim.x + blockIdx.x) * job.head_size();
  for (int channel = threadIdx.x; channel < job.head_size(); channel += blockDim.x) {
    W sum = 0;
    for (int warp = 0; warp < kBackwardWarps; ++warp) {
      sum += sums[warp][channel / kGroup].at[channel % kGroup];
    }
    slot[channel] = sum;
  }
}

}  // namespace samebits::qk
