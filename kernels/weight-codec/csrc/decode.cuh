// A warp decodes one tile, and shares nothing with the others of its block. Lane l takes words l
// and l + 32 of each level's codes, and a scan of their escapes tells it where its own begin.
//
// The tail's place must be loaded first. Its copy is then asynchronous, beside the body's loads.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "decode.h"
#include "vendor/core/warp.cuh"

namespace samebits::cuda {

constexpr int kDecodingWarps = 4;
static_assert(kGroups == 2 * kWarp);

// A lane's share of one level.
struct Level {
  uint32_t codes[2];
  uint32_t next[2];  // How many escapes come before each word's.
  int escapes;       // Of the whole warp.

  __device__ __forceinline__ Level(uint32_t low, uint32_t high) : codes{low, high} {
    const uint32_t own = count_escapes(low) | count_escapes(high) << 16;  // One scan serves both.
    uint32_t sum = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint32_t before = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane_id() >= distance) sum += before;
    }
    const uint32_t total = __shfl_sync(kAllLanes, sum, kWarp - 1);
    next[0] = (sum - own) & 0xFFFF;
    next[1] = ((sum - own) >> 16) + (total & 0xFFFF);
    escapes = (total >> 16) + (total & 0xFFFF);
  }

  __device__ __forceinline__ Level(const uint32_t* words, int count)
      : Level(lane_id() < count ? words[lane_id()] : 0,
              lane_id() + kWarp < count ? words[lane_id() + kWarp] : 0) {}

  __device__ __forceinline__ void expand_into(uint32_t* symbols, int count, uint32_t table,
                                              const uint32_t* escaped) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int word = lane_id() + i * kWarp;
      if (word < count) store(symbols + 4 * word, expand(codes[i], table, escaped, next[i]));
    }
    __syncwarp();
  }
};

template <bool kHalf>
__global__ void __launch_bounds__(kDecodingWarps* kWarp)
    decode_tiles(const __grid_constant__ Decoding job) {
  __shared__ __align__(16) uint32_t of_tails[kDecodingWarps][kMaxTailWords + kSlack];
  __shared__ __align__(16) uint32_t of_thirds[kDecodingWarps][kSymbolWords + kSlack];
  const int warp = warp_id(), lane = lane_id();
  const int64_t tile = int64_t{blockIdx.x} * kDecodingWarps + warp;
  if (tile >= job.layout.tiles()) return;

  const Decoding::Tail stored = job.tail(tile);
  const Words tables = load<4>(job.data);
  const uint32_t* body = job.data + job.layout.body(tile);
  const Decoding::Group<kHalf> groups[2] = {{body, lane}, {body, lane + kWarp}};
  uint32_t *tail = of_tails[warp], *third_symbols = of_thirds[warp];
#pragma unroll 1
  for (int i = lane; i < stored.count; i += kWarp) {
    __pipeline_memcpy_async(tail + i, stored.words + i, sizeof(uint32_t));
  }
  __pipeline_commit();
  const Level first(groups[0].codes, groups[1].codes);
  __pipeline_wait_prior(0);
  __syncwarp();

  const int second_words = words_of_codes(first.escapes);
  const Level second(tail, second_words);
  const int third_words = words_of_codes(second.escapes);
  const Level third(tail + second_words, third_words);

  third.expand_into(third_symbols, third_words, tables.at[2], tail + second_words + third_words);
  uint32_t* second_symbols = tail;  // All of which has been read by now.
  second.expand_into(second_symbols, second_words, tables.at[1], third_symbols);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Words symbols = expand(first.codes[i], tables.at[0], second_symbols, first.next[i]);
    job.write(tile, lane + i * kWarp, groups[i], symbols);
  }
}

}  // namespace samebits::cuda
