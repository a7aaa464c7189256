// The backward's two passes on Hopper. gradients.cuh has the arithmetic.
//
// In each, a thread block owns 128 rows and streams all the others past them in blocks of 64.
#pragma once

#include "../gradients.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

namespace samebits::hopper {

constexpr int kBackwardCluster = 2;

struct BackwardMaps {
  CUtensorMap q, k, v, out_grad;
};

template <typename T>
struct QueryPass {
  static constexpr int kStages = 6;
  Tile<T, kBlock> k[kStages], v[kStages];
  Ring<kStages, kBackwardCluster> ring;

  SAMEBITS_DEVICE void init() { ring.init(); }

  SAMEBITS_DEVICE void produce(const Backward&, const BackwardMaps& maps, const Place& place) {
    Slot<kStages> slot;
#pragma unroll 1
    for (int first = 0; first < place.length; first += kBlock, slot = slot.next()) {
      Barrier& full = ring.acquire(slot, sizeof(k[0]) + sizeof(v[0]));
      copy_block<kBackwardCluster>(k[slot.stage], 0, maps.k, place, first, full);
      copy_block<kBackwardCluster>(v[slot.stage], 0, maps.v, place, first, full);
    }
    ring.drain(slot);
  }

  // The queries and their gradients are in registers. As in the forward, one block's scores are
  // issued together with the sum over the block before it.
  SAMEBITS_DEVICE void consume(const Backward& job, const Place& place, int, int row) {
    QueryGradient<T> rows(job, place, place.part * kRows + row);
    Slot<kStages> slot;
    Square p, d;

    ring.wait(slot);
    dot_rows(p, rows.q, k[slot.stage]);
    dot_rows(d, rows.out_grad, v[slot.stage]);
    await<0>(p, d);
    rows.weigh(p, 0);
    rows.differentiate(d, p);
    auto rounded = d.as_operand<T>();
    if (kBlock < place.length) ring.wait(slot.next());

#pragma unroll 1
    for (int first = kBlock; first < place.length; first += kBlock) {
      const Slot<kStages> last = slot;
      slot = slot.next();
      dot_rows(p, rows.q, k[slot.stage]);
      dot_rows(d, rows.out_grad, v[slot.stage]);
      add_rows(rows.q_grad, rounded, k[last.stage]);

      await<2>(p);
      rows.weigh(p, first);
      pin(p);
      if (first + kBlock < place.length) ring.wait(slot.next());  // Here, as in the forward.
      await<0>(rows.q_grad, d);
      ring.release(last);
      rows.differentiate(d, p);
      rounded = d.as_operand<T>();
    }

    add_rows(rows.q_grad, rounded, k[slot.stage]);
    await<0>(rows.q_grad);
    ring.release(slot);
    rows.finish();
  }
};

template <typename T>
struct KeyPass {
  static constexpr int kStages = 4;
  Tile<T, kBlock> k[kConsumers], v[kConsumers];
  Tile<T, kBlock> q[kStages], out_grad[kStages];
  Normalisers normalisers[kStages];
  Ring<kStages, kBackwardCluster> ring;
  Barrier own_rows;

  SAMEBITS_DEVICE void init() { ring.init(), own_rows.init(1); }

  SAMEBITS_DEVICE void produce(const Backward& job, const BackwardMaps& maps, const Place& place) {
    own_rows.arrive_expecting(sizeof(k) + sizeof(v));
    for (int group = 0; group < kConsumers; ++group) {
      const int first = place.part * kRows + group * kBlock;
      copy_block<1>(k[group], 0, maps.k, place, first, own_rows);
      copy_block<1>(v[group], 0, maps.v, place, first, own_rows);
    }
    const Normalisers* next = job.normalisers + place.flat * job.shape.blocks();
    Slot<kStages> slot;
#pragma unroll 1
    for (int first = 0; first < place.length; first += kBlock, slot = slot.next()) {
      Barrier& full = ring.acquire(slot, sizeof(q[0]) + sizeof(out_grad[0]) + sizeof(Normalisers));
      copy_block<kBackwardCluster>(q[slot.stage], 0, maps.q, place, first, full);
      copy_block<kBackwardCluster>(out_grad[slot.stage], 0, maps.out_grad, place, first, full);
      copy_value(normalisers[slot.stage], *next++, full);
    }
    ring.drain(slot);
  }

  // Two gradients fill the registers, so the keys and values stay in shared memory.
  SAMEBITS_DEVICE void consume(const Backward& job, const Place& place, int group, int row) {
    KeyGradient<T> rows(job, place, place.part * kRows + row);
    Slot<kStages> slot;
    own_rows.wait(0);
#pragma unroll 1
    for (int first = 0; first < place.length; first += kBlock, slot = slot.next()) {
      Square p, d;
      ring.wait(slot);
      dot_rows(p, k[group], q[slot.stage]);
      dot_rows(d, v[group], out_grad[slot.stage]);

      await<1>(p);
      rows.weigh(p, first, normalisers[slot.stage]);
      auto rounded_p = p.as_operand<T>();
      add_rows(rows.v_grad, rounded_p, out_grad[slot.stage]);
      await<1>(d);
      rows.differentiate(d, p, normalisers[slot.stage]);
      auto rounded_d = d.as_operand<T>();
      add_rows(rows.k_grad, rounded_d, q[slot.stage]);
      await<0>(rows.v_grad, rows.k_grad);
      ring.release(slot);
    }
    rows.finish();
  }
};

template <typename Pass>
__global__ void __launch_bounds__(kThreads, 1) SAMEBITS_CLUSTER(kBackwardCluster)
    backward(const __grid_constant__ Backward job, const __grid_constant__ BackwardMaps maps) {
  Pass& pass = dynamic_shared<Pass>();
  const Place place(job.shape, blocks_per_head<kBackwardCluster>(job.shape));
  specialise<kBackwardCluster>(
      pass, [&] { pass.produce(job, maps, place); },
      [&](int group, int row) { pass.consume(job, place, group, row); });
}

}  // namespace samebits::hopper
