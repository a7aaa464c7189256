// The forward and the backward's two passes on mma.sync. softmax.cuh and gradients.cuh have the
// arithmetic.
//
// A thread block owns 64 rows and streams the others past them in blocks of 64. Each streamed
// tensor has one buffer, which is refilled while the other is in use. That fits the 99 KB of shared
// memory that the smallest of these GPUs has.
#pragma once

#include "../gradients.cuh"
#include "../softmax.cuh"
#include "mma.cuh"

namespace samebits::portable {

SAMEBITS_DEVICE int own_first_row(const Place& place) {
  return place.part * kBlock + warp_id() * kWarpRows;
}

// Exact attention is Sol with every key shared and no route.
template <typename T, typename Q>
__global__ void __launch_bounds__(kThreads, 2) forward(const __grid_constant__ Forward job) {
  __shared__ Block<Q> k;
  __shared__ Block<T> v;
  const Place place(job.shape, job.shape.blocks());
  Softmax<T, Q> softmax(job, place, own_first_row(place));

  const int shared = parts(job.shared.stop - job.shared.start, kBlock);
  int count = shared;
  if constexpr (!softmax.kQuantised) {
    if (job.kind == Kind::kSol) {
      softmax.start_from(job.routes[blockIdx.x]);
      count += job.routes[blockIdx.x].listed;
    }
  }
  ListedBlocks list(job, place, place.part);
  const auto fetch_keys = [&](int i) {
    const int first = i < shared ? job.shared.start + i * kBlock : list.next() * kBlock;
    copy_block(k, place.in(job.k), first);
    return first;
  };

  for (int i = 0, next = fetch_keys(0); i < count; ++i) {
    const int first = next;
    const float key_scale = softmax.key_scale(first);
    await_copies();
    copy_block(v, place.in(job.v), first);
    const auto scores = dot_rows(softmax.q, k);
    await_copies();
    if (i + 1 < count) next = fetch_keys(i + 1);
    const auto weights = softmax.weigh(scores, first, place.length, key_scale);
    softmax.rescale();
    add_rows(softmax.out, weights.template as_operand<T>(), v);
  }
  softmax.finish();
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2) query_pass(const __grid_constant__ Backward job) {
  __shared__ Block<T> k, v;
  const Place place(job.shape, job.shape.blocks());
  copy_block(v, place.in(job.v), 0);
  QueryGradient<T> rows(job, place, own_first_row(place));

  for (int first = 0; first < place.length; first += kBlock) {
    await_copies();
    copy_block(k, place.in(job.k), first);
    Square d = dot_rows(rows.out_grad, v);
    await_copies();
    if (first + kBlock < place.length) copy_block(v, place.in(job.v), first + kBlock);
    Square p = dot_rows(rows.q, k);
    rows.weigh(p, first);
    rows.differentiate(d, p);
    add_rows(rows.q_grad, d.as_operand<T>(), k);
  }
  rows.finish();
}

template <typename T>
struct KeyPassShared {
  Block<T> k, v, q, out_grad;
  Normalisers normalisers;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 2) key_pass(const __grid_constant__ Backward job) {
  auto& [k, v, q, out_grad, normalisers] = dynamic_shared<KeyPassShared<T>>();
  const Place place(job.shape, job.shape.blocks());
  const int row = warp_id() * kWarpRows;
  copy_block(k, place.in(job.k), place.part * kBlock);
  copy_block(v, place.in(job.v), place.part * kBlock);
  copy_block(out_grad, place.in(job.out_grad), 0);
  KeyGradient<T> rows(job, place, own_first_row(place));

  const Normalisers* next = job.normalisers + place.flat * job.shape.blocks();
  for (int first = 0; first < place.length; first += kBlock, ++next) {
    await_copies();
    copy_block(q, place.in(job.q), first);
    if (const int byte = threadIdx.x * kChunkBytes; byte < sizeof(Normalisers)) {
      copy_chunk(shared_address(&normalisers) + byte, reinterpret_cast<const char*>(next) + byte,
                 true);
    }
    Square d = dot_rows(v, row, out_grad);
    await_copies();
    Square p = dot_rows(k, row, q);
    rows.weigh(p, first, normalisers);
    rows.differentiate(d, p, normalisers);
    const auto rounded_d = d.as_operand<T>();
    add_rows(rows.v_grad, p.as_operand<T>(), out_grad);
    __syncthreads();
    if (first + kBlock < place.length) copy_block(out_grad, place.in(job.out_grad), first + kBlock);
    add_rows(rows.k_grad, rounded_d, q);
  }
  rows.finish();
}

}  // namespace samebits::portable
