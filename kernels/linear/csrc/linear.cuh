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

// A consumer's tile is the largest that fits its registers. L2 cannot feed a smaller one.
constexpr int kStrips = 2, kColumns = 192, kStages = 5;
constexpr int kRows = kStrips * kGroupRows, kHalf = kColumns / 2;

template <typename T>
using Loop = Mainloop<T, kStrips, kColumns, kStages>;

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

template <typename T>
struct Shared {
  typename Epilogue<T, kColumns>::Staging staging[kGroupWarps];
  Loop<T> loop;
};

// Where this thread block's operands of a tile are.
template <typename T>
struct Source {
  const Part& part;
  int steps;
  Bands::Place place;

  SAMEBITS_DEVICE void load(typename Loop<T>::Stage& stage, int step, Barrier& barrier) const {
    const int byte = step * kPanelBytes;
    const auto load_half = [&](int half, bool to_pair) {
      const int first = (part.ending.is_gated ? place.column : 2 * place.column + half) * kHalf;
      load_panel(stage.b, half * kHalf, part.halves[half], byte, first, barrier, to_pair);
    };
    if (place.is_flat) {
      load_half(0, false), load_half(1, false);
    } else {
      load_half(Loop<T>::rank(), true);
    }
    load_panel(stage.a, 0, part.input, byte, place.row * kRows, barrier);
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ Plan plan) {
  Shared<T>& shared = dynamic_shared<Shared<T>>();
  const auto locate = [&](int tile) {
    const Part& part = plan.part_of(tile);
    return Source<T>{part, part.steps, part.bands.at(tile - part.first_tile, Loop<T>::rank())};
  };
  const auto move = [&](int warp) {
    if (warp != 0) return;
    await_earlier_kernels();
    shared.loop.produce(plan.schedule, locate);
  };
  const auto compute = [&](int warp) {
    await_earlier_kernels();
    const auto steps = [&](int tile) { return plan.part_of(tile).steps; };
    const auto finish = [&](int tile, typename Loop<T>::Sums& sums) {
      const Source<T> own = locate(tile);
      const int index = warp % kGroupWarps;
      Epilogue<T, kColumns> epilogue(own.part.ending, shared.staging[index], own.place.column);
      epilogue(sums.strips, own.place.row * kRows + index * kWarpRows, kGroupRows);
    };
    auto* relays = static_cast<typename Loop<T>::Relays*>(plan.relays);
    shared.loop.consume(plan.schedule, relays, warp, steps, finish);
  };
  specialise([&] { shared.loop.init(); }, move, compute);
}

}  // namespace samebits::linear
