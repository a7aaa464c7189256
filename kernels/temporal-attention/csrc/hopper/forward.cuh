// The forward on Hopper: exact, int8 and Sol. softmax.cuh has the arithmetic.
//
// A thread block takes 128 queries, which stay in registers, and streams keys and values in tiles
// of 128. A warpgroup issues one tile's scores together with the last tile's values, and takes the
// exponentials while that second product runs.
//
// Under Sol each warpgroup then has a list of its own. A tile's two halves are one block from each
// list, so both kinds of tile go through the same rings.
#pragma once

#include "../softmax.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

namespace samebits::hopper {

template <typename T, Kind kKind>
struct ForwardBlock {
  using Q = std::conditional_t<kKind == Kind::kInt8, int8_t, T>;
  static constexpr int kKeys = kScaledKeys;
  static constexpr int kStages = 3;
  static constexpr int kCluster =
      kKind == Kind::kSol ? 1 : 2;  // Sol's lists have nothing to share.
  static_assert(kKeys == kConsumers * kBlock);

  struct Shared {
    Tile<Q, kKeys> k[kStages];
    Tile<T, kKeys> v[kStages];
    Ring<kStages, kCluster> k_ring, v_ring;

    SAMEBITS_DEVICE void init() { k_ring.init(), v_ring.init(); }
  };

  const Forward& job;
  Shared& shared;
  const Place place;
  Slot<kStages> slot{};

  SAMEBITS_DEVICE int shared_tiles() const {
    return parts(job.shared.stop - job.shared.start, kKeys);
  }

  SAMEBITS_DEVICE int block_of(int group) const { return place.part * kConsumers + group; }

  // Null past the last block.
  SAMEBITS_DEVICE const Route* route_of(int group) const {
    const int blocks = job.shape.blocks();
    return block_of(group) < blocks ? job.routes + place.flat * blocks + block_of(group) : nullptr;
  }

  SAMEBITS_DEVICE int listed(int group) const {
    return route_of(group) ? route_of(group)->listed : 0;
  }

  // Fills the next slot with the blocks that begin at these keys. A negative one is left out.
  SAMEBITS_DEVICE void fetch(const CUtensorMap& k, const CUtensorMap& v, int low, int high) {
    const auto fill = [&](auto& tile, auto& ring, const CUtensorMap& map) {
      Barrier& full = ring.acquire(slot, ((low >= 0) + (high >= 0)) * sizeof(tile) / 2);
      if (low >= 0) copy_block<kCluster>(tile, 0, map, place, low, full);
      if (high >= 0) copy_block<kCluster>(tile, kBlock, map, place, high, full);
    };
    fill(shared.k[slot.stage], shared.k_ring, k);
    fill(shared.v[slot.stage], shared.v_ring, v);
    slot = slot.next();
  }

  SAMEBITS_DEVICE void produce(const CUtensorMap& k, const CUtensorMap& v) {
#pragma unroll 1
    for (int first = job.shared.start; first < job.shared.stop; first += kKeys) {
      fetch(k, v, first, first + kBlock);
    }
    if constexpr (kKind == Kind::kSol) {
      ListedBlocks low(job, place, block_of(0)), high(job, place, block_of(1));
#pragma unroll 1
      for (int lows = listed(0), highs = listed(1); max(lows, highs) > 0; --lows, --highs) {
        fetch(k, v, lows > 0 ? low.next() * kBlock : -1, highs > 0 ? high.next() * kBlock : -1);
      }
    }
    shared.k_ring.drain(slot);
    shared.v_ring.drain(slot);
  }

  // Takes N keys from each of `count` slots, from their row `row` on. first_of(i) is the first of
  // the i-th slot's keys.
  template <int N, typename FirstOf>
  SAMEBITS_DEVICE void attend(Softmax<T, Q>& softmax, int count, int row, int stop,
                              const Turns& turns, FirstOf first_of) {
    constexpr bool kShared = N == kKeys;  // Only these meet the bias, and have the groups in step.
    if (count == 0) return;
    Accumulator<N, typename Softmax<T, Q>::Score> scores;

    shared.k_ring.wait(slot);
    dot_rows(scores, softmax.q, shared.k[slot.stage], row);
    float key_scale = softmax.key_scale(first_of(0));
    await<0>(scores);
    shared.k_ring.release(slot);
    auto p = softmax.template weigh<kShared>(scores, first_of(0), stop, key_scale)
                 .template as_operand<T>();
    softmax.rescale();
    if (count > 1) shared.k_ring.wait(slot.next());

#pragma unroll 1
    for (int i = 1; i < count; ++i) {
      const Slot<kStages> last = slot;
      slot = slot.next();
      key_scale = softmax.key_scale(first_of(i));
      if (kShared) turns.take();
      dot_rows(scores, softmax.q, shared.k[slot.stage], row);
      shared.v_ring.wait(last);
      add_rows(softmax.out, p, shared.v[last.stage], row);
      if (kShared) turns.pass();

      await<1>(scores);
      shared.k_ring.release(slot);
      Accumulator<N> weights =
          softmax.template weigh<kShared>(scores, first_of(i), stop, key_scale);
      // ptxas moves an await up to the last branch, which would put it before the exponentials.
      // This wait is a branch.
      pin(weights);
      if (i + 1 < count) shared.k_ring.wait(slot.next());
      await<0>(softmax.out, weights);
      shared.v_ring.release(last);
      p = weights.template as_operand<T>();
      softmax.rescale();
    }

    shared.v_ring.wait(slot);
    add_rows(softmax.out, p, shared.v[slot.stage], row);
    await<0>(softmax.out);
    shared.v_ring.release(slot);
    slot = slot.next();
  }

  SAMEBITS_DEVICE void consume(int group, int row) {
    Softmax<T, Q> softmax(job, place, place.part * kRows + row);
    const Turns turns(group);
    if constexpr (kKind == Kind::kSol) {
      if (route_of(group)) softmax.start_from(*route_of(group));
    }
    attend<kKeys>(softmax, shared_tiles(), 0, job.shared.stop, turns,
                  [&](int i) { return job.shared.start + i * kKeys; });
    if constexpr (kKind == Kind::kSol) attend_list(softmax, group, turns);
    softmax.finish();
  }

  SAMEBITS_DEVICE void attend_list(Softmax<T, Q>& softmax, int group, const Turns& turns) {
    // Where a listed block begins matters only if it may be short, and that one would be the last.
    const int count = uniform(listed(group)), others = uniform(listed(1 - group));
    const int last = uniform(count ? route_of(group)->last_listed * kBlock : 0);
    attend<kBlock>(softmax, count, group * kBlock, place.length, turns,
                   [&](int i) { return i == count - 1 ? last : 0; });
    for (int i = count; i < others; ++i, slot = slot.next()) {
      shared.k_ring.wait(slot);
      shared.k_ring.release(slot);
      shared.v_ring.wait(slot);
      shared.v_ring.release(slot);
    }
  }

  // Shows the compiler that the warp agrees on a value.
  static SAMEBITS_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }
};

template <typename T, Kind kKind>
__global__ void __launch_bounds__(kThreads, 1) SAMEBITS_CLUSTER((ForwardBlock<T, kKind>::kCluster))
    forward(const __grid_constant__ Forward job, const __grid_constant__ CUtensorMap k,
            const __grid_constant__ CUtensorMap v) {
  using Block = ForwardBlock<T, kKind>;
  Block block{job, dynamic_shared<typename Block::Shared>(),
              Place(job.shape, blocks_per_head<Block::kCluster>(job.shape))};
  specialise<Block::kCluster>(
      block.shared, [&] { block.produce(k, v); },
      [&](int group, int row) { block.consume(group, row); });
}

}  // namespace samebits::hopper
