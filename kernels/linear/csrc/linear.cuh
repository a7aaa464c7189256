// out = epilogue(input @ weight.T), for a few products in one launch.
//
// mainloop.cuh has the sum, schedule.h the order of the tiles, and epilogue.cuh the roundings. The
// products' tiles are numbered in one run. A gated product's tile has the same columns of both its
// weights, side by side.
#pragma once

#include "linear.h"
#include "vendor/tiles/epilogue.cuh"
#include "vendor/tiles/mainloop.cuh"

namespace samebits::linear {

using namespace hopper;

struct Part {
  CUtensorMap input, halves[kPair];
  Ending ending;
  Bands bands;
  int first_tile, end_tile, steps;
};

struct Plan {
  Part parts[kMostProducts];
  Schedule schedule;
  void* relays;

  SAMEBITS_DEVICE const Part& part_of(int tile) const {
    int i = 0;
    while (tile >= parts[i].end_tile) ++i;
    return parts[i];
  }
};

template <typename T, int kStrips, int kColumns, int kStages>
struct Shared {
  using Mainloop = hopper::Mainloop<T, kStrips, kColumns, kStages>;
  using Epilogue = samebits::Epilogue<T, kColumns>;

  typename Epilogue::Staging staging[kGroupWarps];
  Mainloop mainloop;
};

template <typename Shared>
struct Source {
  using Mainloop = typename Shared::Mainloop;
  static constexpr int kHalf = Shared::Epilogue::kHalf;

  const Part& part;
  int steps, row, column;

  static SAMEBITS_DEVICE Source of(const Part& part, int tile) {
    const auto [row, column] = part.bands[tile - part.first_tile];
    const int half = part.ending.is_gated ? column : kPair * column + Mainloop::rank();
    return {part, part.steps, (kPair * row + Mainloop::rank()) * Mainloop::kRows, half * kHalf};
  }

  SAMEBITS_DEVICE void load(typename Mainloop::Stage& stage, int step, Barrier& barrier) const {
    const int rank = Mainloop::rank(), byte = step * kPanelBytes;
    load_panel(stage.b, rank * kHalf, part.halves[rank], byte, column, barrier, true);
    load_panel(stage.a, 0, part.input, byte, row, barrier);
  }
};

template <typename Shared>
__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ Plan plan) {
  using Mainloop = typename Shared::Mainloop;
  Shared& shared = dynamic_shared<Shared>();
  specialise([&] { shared.mainloop.init(); },
             [&](int warp) {
               if (warp != 0) return;
               if (plan.parts[0].ending.flags & 8) {
                 asm volatile("prefetch.tensormap [%0];" ::"l"(&plan.parts[0].input));
                 asm volatile("prefetch.tensormap [%0];" ::"l"(&plan.parts[0].halves[Mainloop::rank()]));
               }
               await_earlier_kernels();
               shared.mainloop.produce(plan.schedule, [&](int tile) {
                 return Source<Shared>::of(plan.part_of(tile), tile);
               });
             },
             [&](int warp) {
               await_earlier_kernels();
               const auto steps = [&](int tile) { return plan.part_of(tile).steps; };
               const auto finish = [&](int tile, typename Mainloop::Sums& sums) {
                 const Part& part = plan.part_of(tile);
                 const auto [row, column] = part.bands[tile - part.first_tile];
                 const int top = (kPair * row + Mainloop::rank()) * Mainloop::kRows;
                 typename Shared::Epilogue(part.ending, shared.staging[warp % kGroupWarps], column)(
                     sums.strips, top + warp % kGroupWarps * kWarpRows, kGroupRows);
               };
               const auto prepare = [&](int tile) {
                 const Part& part = plan.part_of(tile);
                 if (!(part.ending.flags & 16)) return;
                 const auto [row, column] = part.bands[tile - part.first_tile];
                 const int top = (kPair * row + Mainloop::rank()) * Mainloop::kRows;
                 typename Shared::Epilogue(part.ending, shared.staging[warp % kGroupWarps], column).template prefetch<Mainloop::kRows / kGroupRows>(top + warp % kGroupWarps * kWarpRows, kGroupRows);
               };
               auto* relays = static_cast<typename Mainloop::Relays*>(plan.relays);
               shared.mainloop.consume(plan.schedule, relays, warp, steps, prepare, finish);
             });
}

}  // namespace samebits::linear
