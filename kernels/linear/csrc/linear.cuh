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

template <int kBlocks>
struct Part {
  CUtensorMap input, halves[2];
  Ending ending;
  Bands<kBlocks> bands;
  int first_tile, end_tile, steps;
};

template <int kBlocks>
struct Plan {
  using Part = linear::Part<kBlocks>;
  Part parts[kMostProducts];
  Schedule schedule;
  void* relays;

  SAMEBITS_DEVICE const Part& part_of(int tile) const {
    int i = 0;
    while (tile >= parts[i].end_tile) ++i;
    return parts[i];
  }
};

template <typename T, int kStrips, int kColumns, int kStages, int kBlocks>
struct Shared {
  using Mainloop = hopper::Mainloop<T, kStrips, kColumns, kStages, kBlocks>;
  using Plan = linear::Plan<kBlocks>;
  using Epilogue = samebits::Epilogue<T, kColumns>;

  typename Epilogue::Staging staging[kGroupWarps];
  Mainloop mainloop;
};

template <typename Shared>
struct Source {
  using Mainloop = typename Shared::Mainloop;
  static constexpr int kHalf = Shared::Epilogue::kHalf;

  static constexpr int kBlocks = Mainloop::kBlocks, kShare = 2 * kHalf / kBlocks;
  using Part = linear::Part<kBlocks>;

  const Part& part;
  int steps, row, column;
  bool is_flat;

  static SAMEBITS_DEVICE Source of(const Part& part, int tile) {
    const auto [row, column, is_flat] = part.bands.at(tile - part.first_tile, Mainloop::rank());
    return {part, part.steps, row * Mainloop::kRows, column * (part.ending.is_gated ? kHalf : 2 * kHalf), is_flat};
  }

  SAMEBITS_DEVICE void load(typename Mainloop::Stage& stage, int step, Barrier& barrier) const {
    const int byte = step * kPanelBytes;
    const auto load_share = [&](int i, bool to_all) {
      const int first = column + (part.ending.is_gated ? i * kShare % kHalf : i * kShare);
      load_panel<kBlocks>(stage.b, i * kShare, part.halves[2 * i / kBlocks], byte, first, barrier, to_all);
    };
    if (is_flat) {
      for (int i = 0; i < kBlocks; ++i) load_share(i, false);
    } else if (kBlocks == 2 && part.ending.flags & 64) {
      const int i = Mainloop::rank(), first = column + (part.ending.is_gated ? 0 : i * kShare);
      asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%0], [%1, {%3, %4, 0, 0}], [%2], %5, %6;" :: "r"(shared_address(stage.b.bytes[0][i * kShare])), "l"(&part.halves[i]), "r"(shared_address(&barrier)), "r"(byte), "r"(first), "h"(uint16_t{3}), "l"(0x12F0000000000000ull) : "memory");
    } else {
      load_share(Mainloop::rank(), true);
    }
    load_panel(stage.a, 0, part.input, byte, row, barrier);
  }
};

template <typename Shared>
__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ typename Shared::Plan plan) {
  using Mainloop = typename Shared::Mainloop;
  Shared& shared = dynamic_shared<Shared>();
  specialise([&] { shared.mainloop.init(); },
             [&](int warp) {
               if (warp != 0) return;
               if (plan.parts[0].ending.flags & 8) {
                 asm volatile("prefetch.tensormap [%0];" ::"l"(&plan.parts[0].input));
                 asm volatile("prefetch.tensormap [%0];" ::"l"(&plan.parts[0].halves[Mainloop::rank() * 2 / Mainloop::kBlocks]));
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
                 const auto& part = plan.part_of(tile);
                 const auto [row, column, is_flat] = part.bands.at(tile - part.first_tile, Mainloop::rank());
                 const int top = row * Mainloop::kRows;
                 typename Shared::Epilogue(part.ending, shared.staging[warp % kGroupWarps], column)(
                     sums.strips, top + warp % kGroupWarps * kWarpRows, kGroupRows);
               };
               const auto prepare = [&](int tile) {
                 const auto& part = plan.part_of(tile);
                 if (!(part.ending.flags & 16)) return;
                 const auto [row, column, is_flat] = part.bands.at(tile - part.first_tile, Mainloop::rank());
                 const int top = row * Mainloop::kRows;
                 typename Shared::Epilogue(part.ending, shared.staging[warp % kGroupWarps], column).template prefetch<Mainloop::kRows / kGroupRows>(top + warp % kGroupWarps * kWarpRows, kGroupRows);
               };
               auto* relays = static_cast<typename Mainloop::Relays*>(plan.relays);
               shared.mainloop.consume(plan.schedule, relays, warp, steps, prepare, finish);
             });
}

}  // namespace samebits::linear
