// The backward's arithmetic. With g the gradient of out:
//
//   p = 2^(logit - lse),  ds = p * (g . v - delta),  delta = g . out
//   q.grad = scale * r(ds) @ k,  k.grad = scale * r(ds).T @ q,  v.grad = r(p).T @ g
//
// r() rounds to T for the tensor cores; all else is fp32. Every sum has one order, whatever the GPU
// is doing besides, so the bytes are the same on every run.
#pragma once

#include "op.cuh"

namespace samebits {

using Square = Accumulator<kBlock>;  // A warp's rows against one block.

// For logits less their log-sum-exp. Under a mask like -1e9 both are so coarse that the difference
// could overflow the exponential.
SAMEBITS_DEVICE void cap_at_zero(Square& tile) {
  tile.for_each([](float& x, int, int, int) { x = x > 0 ? 0 : x; });
}

constexpr int kTermThreads = 256;

// Makes the RowTerms of one block of queries, and resets the counters.
template <typename T, int kHeadSize>
__global__ void __launch_bounds__(kTermThreads)
    row_terms_kernel(const Attention job, const Gradients grads) {
  constexpr int N = kPackSize<T>, kLanes = kHeadSize / N, kAtOnce = kTermThreads / kLanes;
  const int queries = job.shape.queries, column = threadIdx.x % kLanes * N;
  const Place place = Place::of(job.shape, job.shape.query_blocks());
  RowTerms& terms = grads.terms[blockIdx.x];

  Pack<T, N> outs[kBlock / kAtOnce], gs[kBlock / kAtOnce];
#pragma unroll
  for (int i = 0; i < kBlock / kAtOnce; ++i) {
    const int row = place.part * kBlock + i * kAtOnce + threadIdx.x / kLanes;
    outs[i] = load<N>(reinterpret_cast<const T*>(place.in(job.out, queries)[row]) + column);
    gs[i] = load<N>(reinterpret_cast<const T*>(place.in(grads.out, queries)[row]) + column);
  }
#pragma unroll
  for (int i = 0; i < kBlock / kAtOnce; ++i) {
    const Pack<float, N> out = convert<float>(outs[i]), g = convert<float>(gs[i]);
    float delta = 0;
    for (int j = 0; j < N; ++j) delta = fmaf(out.at[j], g.at[j], delta);
    for (int distance = 1; distance < kLanes; distance *= 2) {
      delta += __shfl_xor_sync(kAllLanes, delta, distance);
    }
    if (column == 0) terms.delta[i * kAtOnce + threadIdx.x / kLanes] = delta;
  }
  if (const int row = place.part * kBlock + threadIdx.x; threadIdx.x < kBlock) {
    const float lse = row < queries ? job.lse[place.flat * queries + row] : -INFINITY;
    terms.lse[threadIdx.x] = lse == -INFINITY ? INFINITY : lse * kLog2e;
  }
  if (grads.counters && threadIdx.x == 0) {
    grads.counters[1 + blockIdx.x] = 0;
    if (blockIdx.x == 0) grads.counters[0] = 0;
  }
}

template <typename Op>
void make_row_terms(const Op& op, const Gradients& grads, void* stream) {
  Launch{"attention_backward", op.shape.all_heads() * op.shape.query_blocks(), kTermThreads, 0,
         stream}(row_terms_kernel<typename Op::Value, Op::kHeadSize>,
                 static_cast<const Attention&>(op), grads);
}

// The gradients of a warp's 16 keys and values. Its tiles have keys as rows.
template <typename Op>
struct KeyGradients {
  Accumulator<Op::kHeadSize> k{}, v{};

  // From scores to p.
  template <typename Logits>
  static SAMEBITS_DEVICE void exponentiate(Square& tile, const Logits& logits, Visit visit,
                                           const RowTerms& terms, int keys_left) {
    float factor = logits(tile, visit);
    if (__builtin_expect(keys_left < kWarpRows, false)) {
      tile.for_each([&](float& x, int r, int, int) {
        x = own_row(0, r) < keys_left ? x * factor : -INFINITY;
      });
      factor = 1;
    }
    tile.for_each([&](float& x, int, int column, int) {
      x = fmaf(x, factor, -terms.lse[own_column() + column]);
    });
    if (visit.masked) cap_at_zero(tile);
    tile.for_each([](float& x, int, int, int) { x = power_of_two(x); });
  }

  // From g . v to ds.
  static SAMEBITS_DEVICE void differentiate(Square& tile, const Square& p, const RowTerms& terms) {
    tile.for_each([&](float& x, int, int column, int i) {
      x = p.at[i] * (x - terms.delta[own_column() + column]);
    });
  }

  SAMEBITS_DEVICE void store(const Op& op, const Gradients& grads, const Place& place,
                             int first_row) {
    using T = typename Op::Value;
    k.scale_rows(op.scale, op.scale);
    k.template rounded<T>().store(place.in(grads.k, op.shape.keys), first_row);
    v.template rounded<T>().store(place.in(grads.v, op.shape.keys), first_row);
  }
};

}  // namespace samebits
