// The forward on mma.sync, for every GPU from Ampere on. softmax.cuh has the arithmetic, and op.cuh
// what an op adds.
//
// A thread block owns queries, and streams keys and values past them in blocks of 64. Each has one
// buffer, which is refilled while the other is in use.
//
// With one strip of 16 queries for each warp, the loads from shared memory set the pace. Two strips
// share those loads, but leave no registers for the queries, which then stay in shared memory. The
// bytes are the same either way.
#pragma once

#include "../tiles/mma.cuh"
#include "op.cuh"

namespace samebits::portable {

template <typename Op, int kStrips>
struct ForwardShared {
  using Value = typename Op::Value;

  Block<typename Op::Key, Op::kHeadSize> k;
  std::conditional_t<sizeof(Value) == 1, Transposed, Block<Value, Op::kHeadSize>> v;
  Tile<typename Op::Key, kStrips * kBlock, Op::kHeadSize> q;
};

template <typename Op, int kStrips>
__global__ void __launch_bounds__(kThreads, 2) forward_kernel(const __grid_constant__ Op op) {
  static_assert(kBlock == kBlockRows && (kStrips == 1 || (kStrips == 2 && !Op::kHasLists)));
  auto& shared = dynamic_shared<ForwardShared<Op, kStrips>>();
  const Shape& shape = op.shape;
  const Place place = Place::of(shape, parts(shape.queries, kStrips * kBlock));
  if constexpr (Op::kSkipsHeads) {
    if (uniform(op.skips(place))) return;
  }
  const int first_query = place.part * kStrips * kBlock, row = warp_id() * kWarpRows;
  const int first_row = first_query + row;  // The second strip is kBlock rows on.

  Operand<shared.q.kSteps> held;
  if constexpr (kStrips == 1) {
    held.load(place.in(op.q, shape.queries), first_row);
  } else {
    copy_block(shared.q, place.in(op.q, shape.queries), first_query);
  }
  const auto q = [&](int strip, int s) {
    return kStrips == 1 ? held.step(s) : shared.q.step(row + strip * kBlock, s);
  };
  typename Op::Softmax softmax[kStrips];

  const auto mainloop = [&](auto keys, const auto& logits, const auto& second_logits) {
    if (keys.count == 0) return;
    Visit next = keys.next();
    copy_block(shared.k, place.in(op.k, shape.keys), next.first);
#pragma unroll 1
    for (int i = 1; i <= keys.count; ++i) {
      const Visit visit = next;
      await_copies();
      copy_block(shared.v, place.in(op.v, shape.keys), visit.first);
      Accumulator<kBlock, Sum<typename Op::Key>> scores[kStrips] = {};
      add_dots<kStrips>([&](int strip) { return scores[strip].at; }, q, shared.k);
      await_copies();
      if (i < keys.count) {
        copy_block(shared.k, place.in(op.k, shape.keys), (next = keys.next()).first);
      }
      decltype(logits(visit)(scores[0])) maps[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) maps[s] = (s ? second_logits : logits)(visit)(scores[s]);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) softmax[s].update_max(scores[s], maps[s]);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) softmax[s].rescale();
      Operand<kStepsIn<typename Op::Value, kBlock>> p[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        p[s] = softmax[s].operand(softmax[s].exponentiate(scores[s], maps[s]));
      }
      add_products<kStrips>([&](int strip) { return softmax[strip].out.at; },
                            [&](int strip, int s) { return p[strip].step(s); }, shared.v);
    }
  };
  if constexpr (Op::kHasLists) op.start(softmax[0], held, place, first_row);
  mainloop(op.template keys<kBlock>(place, first_query),
           op.template logits<kBlock>(place, first_row),
           op.template logits<kBlock>(place, first_row + kBlock));
  if constexpr (Op::kHasLists) {
    mainloop(op.listed(place, first_query), op.listed_logits(), op.listed_logits());
  }
#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    const int first = first_row + s * kBlock;
    softmax[s].finish(op, place, first).store(place.in(op.out, shape.queries), first);
  }
}

template <int kStrips, typename Op>
void forward_in_strips(const Op& op, void* stream) {
  using Shared = ForwardShared<Op, kStrips>;
  Launch{"attention", op.shape.all_heads() * parts(op.shape.queries, kStrips * kBlock), kThreads,
         kStrips == 1 ? offsetof(Shared, q) : sizeof(Shared),
         stream}(forward_kernel<Op, kStrips>, op);
}

// Two strips, if two thread blocks still fit a multiprocessor: one's softmax runs beside the
// other's products. With q and k in 8 bits they fit even the smallest.
template <typename Op>
void forward(const Op& op, void* stream) {
  constexpr int kReserved = 1024, kSmallest = 100 * 1024;
  constexpr int kForTwo = 2 * (sizeof(ForwardShared<Op, 2>) + kReserved);
  if constexpr (!Op::kHasLists) {
    if (kForTwo <= current_device_has(cudaDevAttrMaxSharedMemoryPerMultiprocessor)) {
      return forward_in_strips<2>(op, stream);
    }
  }
  if constexpr (Op::kHasLists || kForTwo > kSmallest) forward_in_strips<1>(op, stream);
}

}  // namespace samebits::portable
