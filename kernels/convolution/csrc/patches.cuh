// The sum of pixel * weight, as one float32 sum in cuDNN's order: by chunks of the
// input's channels, then by taps in time, height and width, then by the channels of the chunk.
//
// A patch of pixels comes to shared memory once, with its border, and the nine taps
// read it at nine offsets. A strip is 8 x 8 outputs, and the strips of a tile lie two abreast. With
// upsampling, four strips interleave, so that each again reads neighbouring pixels.
//
// A cluster of two blocks takes a tile, and each loads half of the weights for both. A block's two
// consumers take the tiles in turns, so that one stores while the other multiplies.
#pragma once

#include <cuda.h>

#include "job.h"
#include "outputs.cuh"
#include "products.cuh"
#include "vendor/tiles/pipeline.cuh"

namespace samebits::convolution {

using namespace hopper;

constexpr int kBlocks = 2;  // Of a cluster.
constexpr int kTileWidth = 2 * kStrip, kPatchWidth = kTileWidth + kSide - 1;

// The tiles are numbered by output channels, frames, columns, rows and samples, from the fastest.
// Those that run together then share their input in L2.
struct Plan {
  CUtensorMap x, before, weight;
  Job job;
  int chunks, tiles;
  unsigned slices, across, down;
};

template <typename T, int kStrips, int kColumns, int kChunk>
class Block {
 public:
  using Element = T;
  static constexpr int kTileHeight = kStrips * kStrip, kSlice = kColumns;
  static constexpr int kPatchHeight = kTileHeight / kBlocks + kSide - 1;
  static constexpr int kChannels = kChunk / sizeof(T);

  SAMEBITS_DEVICE void init() {
    patch_ring_.init(1, kGroupWarps);
    tap_ring_.init(1, kBlocks * kGroupWarps);
  }

  SAMEBITS_DEVICE void load_patches(const Plan& plan) {
    const Job& job = plan.job;
    Slot<kPatches> slot;
    for (int tile = cluster(); tile < plan.tiles; tile += clusters()) {
      const Corner corner = corner_of(plan, tile);
      const int top =
          corner.row + first_strip() / (job.upsample ? 4 : 2) * (kStrip << job.upsample);
      const int column = (corner.column >> job.upsample) - job.margin;
      const int row = (top >> job.upsample) - job.margin, first = corner.frame - job.front;
      for (int chunk = 0; chunk < plan.chunks; ++chunk) {
        for (int frame = first; frame < first + job.depth; ++frame, slot = slot.next()) {
          const bool is_before = frame >= 0 && frame < job.before.frames;
          const int32_t at[] = {chunk * kChannels, column, row,
                                is_before ? frame : frame - job.before.frames, corner.sample};
          Barrier& full = patch_ring_.acquire(slot, sizeof(Patch::bytes));
          ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, &patches_[slot.stage],
                                    is_before ? &plan.before : &plan.x, at, &full.state);
        }
      }
    }
  }

  SAMEBITS_DEVICE void load_taps(const Plan& plan) {
    const int own = rank() * kColumns / kBlocks;
    Slot<kTaps> slot;
    for (int tile = cluster(); tile < plan.tiles; tile += clusters()) {
      const int channel = tile % plan.slices * kColumns + own;
      for (int chunk = 0; chunk < plan.chunks; ++chunk) {
#pragma unroll 1
        for (int tap = 0; tap < plan.job.depth * kSide * kSide; ++tap, slot = slot.next()) {
          const int32_t at[] = {chunk * kChannels, tap, channel};
          Barrier& full = tap_ring_.acquire(slot, sizeof(Tap::bytes));
          ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global,
                                    taps_[slot.stage].bytes[own], &plan.weight, at, &full.state,
                                    uint16_t{0b11});
        }
      }
    }
    tap_ring_.drain(slot);
  }

  SAMEBITS_DEVICE void compute(const Plan& plan, int warp) {
    const int group = warp / kGroupWarps, patches = plan.chunks * plan.job.depth;
    const PingPong turns(group);
    for (int round = 0; cluster() + round * clusters() < plan.tiles; round += kConsumers) {
      const int tile = cluster() + (round + group) * clusters();
      turns.take();
      if (tile >= plan.tiles) {
        turns.pass();
        break;
      }
      Accumulator<kColumns> sums[kStrips] = {};
      multiply(sums, (round + group) * patches, patches, plan.job.upsample, turns);
      write(sums, plan.job, corner_of(plan, tile), warp % kGroupWarps);
    }
  }

 private:
  struct alignas(1024) Patch {
    char bytes[kPatchHeight][kPatchWidth][kChunk];
  };
  struct alignas(1024) Tap {
    char bytes[kColumns][kChunk];
  };
  static constexpr int kPatches = kColumns < 96 ? 4 : 2;
  static constexpr int kRoom = (kMostSharedBytes - 1024 - kPatches * sizeof(Patch)) / sizeof(Tap);
  static constexpr int kTaps = kRoom < 18 ? kRoom : 18;

  static SAMEBITS_DEVICE int rank() { return blockIdx.x % kBlocks; }
  static SAMEBITS_DEVICE int cluster() { return blockIdx.x / kBlocks; }
  static SAMEBITS_DEVICE int clusters() { return gridDim.x / kBlocks; }
  static SAMEBITS_DEVICE int first_strip() { return rank() * kStrips; }

  static SAMEBITS_DEVICE Corner corner_of(const Plan& plan, unsigned tile) {
    const auto next = [&](unsigned count) {
      const int index = tile % count;
      tile /= count;
      return index;
    };
    return {next(plan.slices) * kColumns, next(plan.job.out.frames), next(plan.across) * kTileWidth,
            next(plan.down) * kTileHeight, int(tile)};
  }

  // `done` patches have gone through the ring before this tile's.
  SAMEBITS_DEVICE void multiply(Accumulator<kColumns> (&sums)[kStrips], uint32_t done, int patches,
                                int upsample, const PingPong& turns) {
    auto patch = Slot<kPatches>::nth(done), last_patch = patch;
    auto tap = Slot<kTaps>::nth(done * kSide * kSide), last_tap = tap;
    const int apart = upsample ? 1 : kStrip, odd = upsample ? first_strip() / 2 % 2 : 0;
    for (auto& strip : sums) pin(strip);
    __builtin_assume(patches > 0);
#pragma unroll 1
    for (int p = 0; p < patches; ++p, last_patch = patch, patch = patch.next()) {
      const uint64_t pixels = describe<kChunk, kPatchWidth>(shared_address(&patches_[patch.stage]));
      patch_ring_.wait_full(patch);
#pragma unroll 1
      for (int dy = 0; dy < kSide; ++dy) {
#pragma unroll
        for (int dx = 0; dx < kSide; ++dx, last_tap = tap, tap = tap.next()) {
          const uint64_t weights = describe<kChunk, kStrip>(shared_address(&taps_[tap.stage]));
          tap_ring_.wait_full(tap);
          begin_group();
#pragma unroll
          for (int byte = 0; byte < kChunk; byte += kStepBytes) {
#pragma unroll
            for (int i = 0; i < kStrips; ++i) {
              const int row = (i / 2 * apart + odd + dy + upsample) >> upsample;
              const int column = (i % 2 * apart + dx + upsample) >> upsample;
              const uint32_t offset = (row * kPatchWidth + column) * (kChunk / 16) + byte / 16;
              add_step<T>(sums[i], moved(pixels, offset), moved(weights, byte / 16));
            }
          }
          end_group();
          await<1>();
          if (p + dy + dx > 0) tap_ring_.release_in_cluster(last_tap, kBlocks);
          if (p > 0 && dy + dx == 0) patch_ring_.release(last_patch);
        }
      }
    }
    turns.pass();
    await<0>();
    for (auto& strip : sums) pin(strip);
    tap_ring_.release_in_cluster(last_tap, kBlocks);
    patch_ring_.release(last_patch);
  }

  static SAMEBITS_DEVICE uint64_t moved(uint64_t descriptor, uint32_t offset) {
    return descriptor >> 32 << 32 | (uint32_t(descriptor) + offset);
  }

  // The rows move up through the registers, so that one copy of the code serves them all.
  static SAMEBITS_DEVICE void write(Accumulator<kColumns> (&sums)[kStrips], const Job& job,
                                    const Corner& tile, int warp) {
#pragma unroll 1
    for (int i = 0; i < kStrips; ++i) {
      const int pair = (first_strip() + i) / 2;
      Corner corner = tile;
      corner.row += pair / 2 * 2 * kStrip + pair % 2 * (job.upsample ? 1 : kStrip) +
                    ((2 * warp + i % 2) << job.upsample);
      Row<T, kColumns>(job, corner, sums[0].at, sums[1].at).write();
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        sums[strip].for_each([&](float& sum, int which, int, int at) {
          if (which == 0) sum = sums[strip].at[at + 2];
          if (which == 1 && strip + 2 < kStrips) sum = sums[strip + 2].at[at - 2];
        });
      }
    }
  }

  Patch patches_[kPatches];
  Tap taps_[kTaps];
  Ring<kPatches> patch_ring_;
  Ring<kTaps> tap_ring_;
};

template <typename Block>
__global__ void __launch_bounds__(kThreads, 1) convolve(const __grid_constant__ Plan plan) {
  Block& block = dynamic_shared<Block>();
  specialise([&] { block.init(); },
             [&](int warp) {
               if (warp == 0) block.load_patches(plan);
               if (warp == 1) block.load_taps(plan);
             },
             [&](int warp) { block.compute(plan, warp); });
}

}  // namespace samebits::convolution
