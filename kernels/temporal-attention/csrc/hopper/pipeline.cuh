// What every Hopper kernel here is built on: one thread feeds rings of tiles by TMA, and two
// warpgroups of 64 rows each consume them.
#pragma once

#include <cuda.h>

#include "../tile.cuh"

// The thread blocks of a cluster share each tile that they stream. That halves the traffic from L2,
// and with it saves power, which is what limits these kernels.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define SAMEBITS_CLUSTER(BLOCKS)
#else
#define SAMEBITS_CLUSTER(BLOCKS) __cluster_dims__(BLOCKS, 1, 1)
#endif

namespace samebits::hopper {

constexpr int kGroupThreads = 4 * kWarp;
constexpr int kConsumers = 2;
constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
constexpr int kRows = kConsumers * kBlock;  // A thread block's own.

template <int kCluster>
SAMEBITS_INLINE int blocks_per_head(const Shape& shape) {
  return parts(shape.length, kRows * kCluster) * kCluster;
}

// A barrier in shared memory that counts arrivals and the bytes of copies.
class Barrier {
 public:
  SAMEBITS_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  SAMEBITS_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // At this barrier's twin in another thread block of the cluster.
  SAMEBITS_DEVICE void arrive_in(int rank) {
    uint32_t twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address()), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  SAMEBITS_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Until the phase of this parity is over.
  SAMEBITS_DEVICE void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred over;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  SAMEBITS_DEVICE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// A place in a ring, and the parity of the laps made so far.
template <int kStages>
struct Slot {
  int stage = 0;
  uint32_t lap = 0;

  SAMEBITS_DEVICE Slot next() const {
    return stage + 1 < kStages ? Slot{stage + 1, lap} : Slot{0, lap ^ 1};
  }
};

// The barriers of kStages buffers, which all the thread blocks of a cluster fill alike.
template <int kStages, int kCluster>
class Ring {
 public:
  SAMEBITS_DEVICE void init() {
    for (Barrier& barrier : full_) barrier.init(1);
    constexpr int kWarps = kConsumers * kGroupThreads / kWarp;
    for (Barrier& barrier : empty_) barrier.init(kWarps * (kWarp + kCluster - 1));
  }

  // For the producer: waits until a buffer is free, and returns the barrier for the copies into it.
  SAMEBITS_DEVICE Barrier& acquire(Slot<kStages> slot, int bytes) {
    empty_[slot.stage].wait(slot.lap ^ 1);
    full_[slot.stage].arrive_expecting(bytes);
    return full_[slot.stage];
  }

  // For the producer, last: its block must outlive the others' releases.
  SAMEBITS_DEVICE void drain(Slot<kStages> slot) {
    for (int i = 0; i < (kCluster > 1) * kStages; ++i, slot = slot.next()) {
      empty_[slot.stage].wait(slot.lap ^ 1);
    }
  }

  // For every consumer warp, for every slot.
  SAMEBITS_DEVICE void wait(Slot<kStages> slot) { full_[slot.stage].wait(slot.lap); }
  SAMEBITS_DEVICE void release(Slot<kStages> slot) {
    static_assert(kCluster <= 2);
    empty_[slot.stage].arrive();  // Each lane, since each may have read the buffer by itself.
    if (lane_id() == 0 && kCluster == 2) empty_[slot.stage].arrive_in(~blockIdx.x & 1);
  }

 private:
  Barrier full_[kStages], empty_[kStages];
};

// Copies kBlock rows of a head, from `first` on, to a tile's rows from `row` on. Rows past the end
// arrive as zeros. In a cluster each thread block fetches its share for them all.
template <int kCluster, typename T, int kTileRows>
SAMEBITS_DEVICE void copy_block(Tile<T, kTileRows>& tile, int row, const CUtensorMap& map,
                                const Place& place, int first, Barrier& barrier) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    const uint32_t to = shared_address(tile.bytes[panel][row]);
    if constexpr (kCluster == 1) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
          "l"(&map), "r"(panel * kPanelBytes), "r"(first), "r"(place.head), "r"(place.batch),
          "r"(barrier.address())
          : "memory");
    } else if ((panel + row / kBlock) % kCluster == place.part % kCluster) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
          "l"(&map), "r"(panel * kPanelBytes), "r"(first), "r"(place.head), "r"(place.batch),
          "r"(barrier.address()), "h"(uint16_t{(1 << kCluster) - 1})
          : "memory");
    }
  }
}

template <typename Value>
SAMEBITS_DEVICE void copy_value(Value& to, const Value& from, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(&to)),
      "l"(&from), "n"(sizeof(Value)), "r"(barrier.address())
      : "memory");
}

// Makes the consumers issue their products in turns, so that one's exponentials run beside the
// other's products rather than both wanting the same unit at once.
class Turns {
 public:
  SAMEBITS_DEVICE explicit Turns(int group) : group_(group) {
    if (group == 1) pass();
  }
  SAMEBITS_DEVICE ~Turns() {
    if (group_ == 0) take();
  }

  SAMEBITS_DEVICE void take() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(kConsumers * kGroupThreads) : "memory");
  }
  SAMEBITS_DEVICE void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(kConsumers * kGroupThreads)
                 : "memory");
  }

 private:
  int group_;
};

// The body of a kernel. Calls produce() in one thread, and consume(warpgroup, first row of the
// warp in the block) in the consumers, which get the registers that the producer gives up.
template <int kCluster, typename Shared, typename Produce, typename Consume>
SAMEBITS_DEVICE void specialise(Shared& shared, Produce&& produce, Consume&& consume) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x == 0) {
    shared.init();
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if constexpr (kCluster > 1) {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  } else {
    __syncthreads();
  }
  const int warp = warp_id();
  if (warp >= kConsumers * 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == kConsumers * kGroupThreads) produce();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(warp / 4, warp * kWarpRows);
  }
#else
  __trap();  // Other architectures get the portable kernels.
#endif
}

}  // namespace samebits::hopper
