// sums = a @ b.T on Hopper, as one ascending float32 sum over k, which is cuBLAS's and cuDNN's.
//
// A cluster of two thread blocks takes two tiles, one above the other. Each block loads its own
// rows of `a`, and half of `b` for both. Its two consumers take the tasks in turns, so that one's
// epilogue runs beside the other's products.
#pragma once

#include "schedule.h"
#include "tma.cuh"
#include "wgmma.cuh"

namespace samebits::hopper {

constexpr int kPair = Bands::kBlocks;

// A warp's part of a tile: 16 rows of each strip of 64.
template <int kStrips, int kColumns>
struct Sums {
  Accumulator<kColumns> strips[kStrips];
};

// Where a warp leaves its sums for the worker that continues them. It needs no clearing: `mark` has
// one of a few unlikely values only from a piece's end until the last piece has read it.
template <int kStrips, int kColumns>
class alignas(128) Relay {
 public:
  SAMEBITS_DEVICE void give(const Sums<kStrips, kColumns>& sums, const Task& task) {
#pragma unroll
    for (int i = 0; i < kStrips * kQuads; ++i) {
      const float* from = sums.strips[i / kQuads].at + i % kQuads * 4;
      __stcg(&values_[i][lane_id()], float4{from[0], from[1], from[2], from[3]});
    }
    __threadfence();
    __syncwarp();
    if (lane_id() == 0) set_mark(kMark + task.to);
  }

  SAMEBITS_DEVICE void take(Sums<kStrips, kColumns>& sums, const Task& task) {
    asm volatile(
        "{ .reg .pred early; .reg .b64 seen;\n"
        "retry: ld.acquire.gpu.global.u64 seen, [%0];\n"
        "setp.ne.u64 early, seen, %1;\n"
        "@early bra retry; }" ::"l"(&mark_),
        "l"(kMark + task.from)
        : "memory");
#pragma unroll
    for (int i = 0; i < kStrips * kQuads; ++i) {
      const float4 from = __ldcg(&values_[i][lane_id()]);
      float* to = sums.strips[i / kQuads].at + i % kQuads * 4;
      to[0] = from.x, to[1] = from.y, to[2] = from.z, to[3] = from.w;
    }
    __syncwarp();
    if (task.is_last() && lane_id() == 0) set_mark(0);
  }

 private:
  static constexpr int kQuads = Accumulator<kColumns>::kSize / 4;
  static constexpr uint64_t kMark = 0xffd3'7fa9'ffe5'7f90;  // NaNs that no arithmetic makes.

  SAMEBITS_DEVICE void set_mark(uint64_t mark) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(&mark_), "l"(mark) : "memory");
  }

  float4 values_[kStrips * kQuads][kWarp];
  uint64_t mark_;
};

// Lives in shared memory. A step is one panel of k.
template <typename T, int kStrips, int kColumns, int kStages>
class Mainloop {
 public:
  static constexpr int kRows = kStrips * kGroupRows, kDepth = kPanelBytes / sizeof(T);
  using Sums = hopper::Sums<kStrips, kColumns>;
  using Relays = Relay<kStrips, kColumns>[kPair][kGroupWarps];  // Of one tile that is left.
  using Slot = hopper::Slot<kStages>;

  struct Stage {
    Tile<T, kRows, kDepth> a;
    Tile<T, kColumns, kDepth> b;
  };

  static SAMEBITS_DEVICE int rank() { return blockIdx.x % kPair; }

  SAMEBITS_DEVICE void init() { ring_.init(1, kPair * kGroupWarps); }

  // For one thread. locate(tile) returns something with `steps`, and load(stage, step, barrier),
  // which starts the copies of all of `a`, and to the pair, of this block's half of `b`.
  template <typename Locate>
  SAMEBITS_DEVICE void produce(const Schedule& schedule, Locate&& locate) {
    Slot slot;
    Tasks tasks(schedule, blockIdx.x / kPair);
    for (Task task; tasks.next(task);) {
      const auto tile = locate(task.tile);
      const int end = task.end(tile.steps);
#pragma unroll 1
      for (int step = task.begin(tile.steps); step < end; ++step, slot = slot.next()) {
        tile.load(stages_[slot.stage], step, ring_.acquire(slot, sizeof(Stage)));
      }
    }
    ring_.drain(slot);
  }

  // For the consumers' warps. It calls finish(tile, sums) for each tile that ends in this warp, and
  // never in both consumers at once.
  template <typename Steps, typename Finish>
  SAMEBITS_DEVICE void consume(const Schedule& schedule, Relays* relays, int warp, Steps&& steps_of,
                               Finish&& finish) {
    const int group = warp / kGroupWarps;
    if (group == 1) change_turns();
    uint32_t done = 0;
    int whose = 0;
    Tasks tasks(schedule, blockIdx.x / kPair);
    for (Task task; tasks.next(task); whose ^= 1) {
      const int all = steps_of(task.tile), steps = task.end(all) - task.begin(all);
      const Slot first = Slot::nth(done);
      done += steps;
      if (whose != group) continue;
      const auto relay = [&]() -> auto& {
        return relays[task.tile - schedule.first_left()][rank()][warp % kGroupWarps];
      };
      Sums sums{};
      if (!task.is_first()) relay().take(sums, task);
      add_steps(sums, first, steps);
      task.is_last() ? finish(task.tile, sums) : relay().give(sums, task);
    }
    if (whose == group) change_turns();
  }

 private:
  // Both consumers meet between two tasks. So only one is ever in its epilogue.
  static SAMEBITS_DEVICE void change_turns() {
    asm volatile("barrier.sync 1, %0;" ::"n"(kConsumerWarps * kWarp) : "memory");
  }

  SAMEBITS_DEVICE void add_steps(Sums& sums, Slot slot, int steps) {
    for (auto& strip : sums.strips) pin(strip);
    change_turns();
    Slot last = slot;
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, last = slot, slot = slot.next()) {
      const Stage& stage = stages_[slot.stage];
      const Descriptor a(stage.a);
      const Descriptor b(stage.b);
      ring_.wait_full(slot);
      begin_group();
#pragma unroll
      for (int s = 0; s < stage.b.kSteps; ++s) {
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          wgmma<T, true, false>(sums.strips[i], a.down(i * kGroupWarps) + s * kStepBytes / 16,
                                b.along(s));
        }
      }
      end_group();
      await<1>();
      if (step > 0) ring_.release_in_cluster(last, kPair);
    }
    change_turns();
    await<0>();
    for (auto& strip : sums.strips) pin(strip);
    ring_.release_in_cluster(last, kPair);
  }

  Stage stages_[kStages];
  Ring<kStages> ring_;
};

}  // namespace samebits::hopper
