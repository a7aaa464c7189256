// Warp specialisation on Hopper: one warpgroup moves data, two compute, and rings of buffers in
// shared memory lie between them.
#pragma once

#include <cuda/ptx>

#include "tile.cuh"

namespace samebits::hopper {

namespace ptx = ::cuda::ptx;

constexpr int kGroupWarps = 4;
constexpr int kGroupRows = kGroupWarps * kWarpRows;
constexpr int kConsumers = 2;
constexpr int kConsumerWarps = kConsumers * kGroupWarps;
constexpr int kThreads = (kConsumerWarps + kGroupWarps) * kWarp;
constexpr int kMostSharedBytes = 227 * 1024;

// An mbarrier: it counts arrivals and the bytes of copies.
struct Barrier {
  uint64_t state;

  SAMEBITS_DEVICE void init(uint32_t arrivals) { ptx::mbarrier_init(&state, arrivals); }

  SAMEBITS_DEVICE void arrive() { ptx::mbarrier_arrive(&state); }

  SAMEBITS_DEVICE void arrive_expecting(uint32_t bytes) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state,
                                   bytes);
  }

  // At this barrier's twin in a thread block of the cluster. The form in cuda::ptx would add a
  // cluster-wide fence, which a thread that has only read needs not.
  SAMEBITS_DEVICE void arrive_in(int rank) {
    uint32_t twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(twin)
        : "r"(shared_address(&state)), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  // Until the phase of this parity is over. With the loop in C++, the compiler would no longer know
  // that the warp stays together.
  SAMEBITS_DEVICE void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred over;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra retry; }" ::"r"(shared_address(&state)),
        "r"(parity)
        : "memory");
  }
};

// A stage of a ring, and the parity of the laps made so far.
template <int kStages>
struct Slot {
  int stage = 0;
  uint32_t phase = 0;

  static SAMEBITS_DEVICE Slot nth(uint32_t n) { return {int(n % kStages), n / kStages % 2}; }

  SAMEBITS_DEVICE Slot next() const {
    return stage + 1 < kStages ? Slot{stage + 1, phase} : Slot{0, phase ^ 1};
  }
};

// kStages buffers, each with a barrier that says it is full and one that says it is empty.
template <int kStages>
class Ring {
 public:
  using Slot = hopper::Slot<kStages>;

  // A warp counts as one arrival, and so does a thread that works alone.
  SAMEBITS_DEVICE void init(int writers, int readers) {
    for (Barrier& barrier : full_) barrier.init(writers);
    for (Barrier& barrier : empty_) barrier.init(readers);
  }

  SAMEBITS_DEVICE void wait_empty(Slot slot) { empty_[slot.stage].wait(slot.phase ^ 1); }
  SAMEBITS_DEVICE void wait_full(Slot slot) { full_[slot.stage].wait(slot.phase); }

  // For a thread that fills a buffer by TMA. It returns the barrier for those copies.
  SAMEBITS_DEVICE Barrier& acquire(Slot slot, int bytes) {
    wait_empty(slot);
    full_[slot.stage].arrive_expecting(bytes);
    return full_[slot.stage];
  }

  // For a warp that has stored its share of a buffer, which wgmma or TMA will read.
  SAMEBITS_DEVICE void publish(Slot slot) {
    ptx::fence_proxy_async(ptx::space_shared);
    __syncwarp();
    if (lane_id() == 0) full_[slot.stage].arrive();
  }

  // For a warp that is done with a buffer, or for its first lane alone.
  SAMEBITS_DEVICE void release(Slot slot) {
    if (lane_id() == 0) empty_[slot.stage].arrive();
  }

  // For a buffer that the lanes have read for themselves. Each counts as a reader.
  SAMEBITS_DEVICE void release_by_lane(Slot slot) { empty_[slot.stage].arrive(); }

  // For a warp that is done with a buffer that all the thread blocks of a cluster fill for each
  // other.
  SAMEBITS_DEVICE void release_in_cluster(Slot slot, int blocks) {
    if (lane_id() < blocks) empty_[slot.stage].arrive_in(lane_id());
  }

  // For the writer of such a ring, last: its block must outlive the others' releases.
  SAMEBITS_DEVICE void drain(Slot slot) {
    for (int i = 0; i < kStages; ++i, slot = slot.next()) wait_empty(slot);
  }

 private:
  Barrier full_[kStages], empty_[kStages];
};

// Makes the two consumers issue their products in turns, so that one's exponentials run beside the
// other's products rather than both wanting the same unit at once.
class PingPong {
 public:
  static_assert(kConsumers == 2);

  SAMEBITS_DEVICE explicit PingPong(int group) : group_(group) {
    if (group == 1) pass();
  }
  SAMEBITS_DEVICE ~PingPong() {
    if (group_ == 0) take();
  }

  SAMEBITS_DEVICE void take() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(kConsumerWarps * kWarp) : "memory");
  }
  SAMEBITS_DEVICE void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(kConsumerWarps * kWarp) : "memory");
  }

 private:
  int group_;
};

// For a kernel whose launch may overlap the end of the one before it in the stream. Each thread
// calls this before it touches global memory. The next kernel may then be set up early in its turn.
SAMEBITS_DEVICE void await_earlier_kernels() {
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
}

// The body of a kernel. One thread calls set_up() first. Then the first lane of each warp in the
// last warpgroup calls move(that warp's index in it), and the other warps compute(their index),
// with the registers that the movers give up.
template <typename SetUp, typename Move, typename Compute>
SAMEBITS_DEVICE void specialise(SetUp&& set_up, Move&& move, Compute&& compute) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x == 0) {
    set_up();
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
  const int warp = warp_id();
  if (warp >= kConsumerWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (lane_id() == 0) move(warp - kConsumerWarps);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    compute(warp);
  }
#else
  __trap();  // Other architectures get the portable kernels.
#endif
}

}  // namespace samebits::hopper
