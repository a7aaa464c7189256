// Sums over each block of 64 rows, and the moments of those over a head. All in fp32, in one order.
#pragma once

#include "../temporal.h"
#include "../vendor/attention/grid.cuh"

namespace samebits::prepare {

constexpr int kWarps = 4;
constexpr int kLaneChannels = kHeadSize / kWarp;
using Channels = Pack<float, kLaneChannels>;

SAMEBITS_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

SAMEBITS_DEVICE int rows_in(int block, const Shape& shape) {
  return min(kBlock, shape.queries - block * kBlock);
}

// For each head, kHeadSize floats for each block.
struct Summary {
  float* data;
  bool is_mean;     // Otherwise a sum.
  bool by_channel;  // (channel, block), and otherwise (block, channel).
};

// A warp takes a block.
template <typename T>
__global__ void __launch_bounds__(kWarps* kWarp)
    summarise(const Shape shape, const Heads x, const Summary summary) {
  constexpr int kInFlight = 16;
  const int blocks = shape.query_blocks();
  const Place place = Place::of(shape, parts(blocks, kWarps));
  const int block = place.part * kWarps + warp_id(), channel = lane_id() * kLaneChannels;
  if (block >= blocks) return;

  const int count = rows_in(block, shape);
  Channels sum{};
  for (int first = 0; first < count; first += kInFlight) {
    Pack<T, kLaneChannels> rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const T* row =
          reinterpret_cast<const T*>(place.in(x, shape.queries)[block * kBlock + first + i]);
      rows[i] = load<kLaneChannels>(row + channel);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < count) sum = sum + convert<float>(rows[i]);
    }
  }
  float* head = summary.data + place.flat * blocks * kHeadSize;
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    const int at =
        summary.by_channel ? (channel + i) * blocks + block : block * kHeadSize + channel + i;
    head[at] = summary.is_mean ? sum.at[i] / count : sum.at[i];
  }
}

// A warp takes one channel of a head's block means: it finds their mean and variance, and centres
// them in place.
__global__ void __launch_bounds__(kWarps* kWarp)
    centre(float* by_channel, int blocks, float* means, float* variances) {
  const int64_t channel = int64_t{blockIdx.x} * kWarps + warp_id();
  float* values = by_channel + channel * blocks;
  float sum = 0, squares = 0;
  for (int i = lane_id(); i < blocks; i += kWarp) sum += values[i];
  const float mean = warp_sum(sum) / blocks;
  for (int i = lane_id(); i < blocks; i += kWarp) {
    values[i] -= mean;
    squares = fmaf(values[i], values[i], squares);
  }
  squares = warp_sum(squares);
  if (lane_id() == 0) means[channel] = mean, variances[channel] = squares / blocks;
}

}  // namespace samebits::prepare
