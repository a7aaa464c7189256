// y = H (sign * (x - mean)),  scale = max|y| / 127,  int8 = round(y / scale)
//
// The keys lose their mean, which changes no softmax. H is the Hadamard matrix: applied to queries
// and keys alike it keeps their products, but for a factor of 128, and spreads a large channel over
// all the others. The fixed signs keep it from gathering a constant row into one channel.
//
// A query has a scale of its own, and kScaledKeys keys share one, so both fold into the softmax's
// FMA. A block takes that many rows, and a thread 16 channels of four of them.
#pragma once

#include "../temporal.h"
#include "../vendor/attention/grid.cuh"

namespace samebits::prepare {

constexpr int kQuantiseThreads = 256;
constexpr int kRowLanes = 8;
constexpr int kSpan = kHeadSize / kRowLanes;

SAMEBITS_DEVICE void rotate(Pack<float, kSpan>& y, int first_channel) {
#pragma unroll
  for (int i = 0; i < kSpan; ++i) {
    const int channel = first_channel + i;
    if (__popc(channel & channel >> 3 & 7) % 2) y.at[i] = -y.at[i];
  }
#pragma unroll
  for (int distance = 1; distance < kSpan; distance *= 2) {
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      if (i & distance) continue;
      const float a = y.at[i], b = y.at[i + distance];
      y.at[i] = a + b, y.at[i + distance] = a - b;
    }
  }
#pragma unroll
  for (int distance = 1; distance < kRowLanes; distance *= 2) {
    const float sign = lane_id() & distance ? -1 : 1;
#pragma unroll
    for (float& own : y.at) own = fmaf(sign, own, __shfl_xor_sync(kAllLanes, own, distance));
  }
}

// The bits of max|y| over a row. As integers a NaN is the largest, so it reaches the scale.
SAMEBITS_DEVICE int largest_bits(const Pack<float, kSpan>& y) {
  int bits = __float_as_int(1e-30f);  // A row of zeros must not divide by 0.
#pragma unroll
  for (float value : y.at) bits = max(bits, __float_as_int(value) & INT_MAX);
#pragma unroll
  for (int distance = 1; distance < kRowLanes; distance *= 2) {
    bits = max(bits, __shfl_xor_sync(kAllLanes, bits, distance));
  }
  return bits;
}

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
SAMEBITS_DEVICE uint4 to_int8(const Pack<float, kSpan>& y, float factor) {
  const auto rounded = [&](int i) { return __float_as_uint(fmaf(y.at[i], factor, 0x1.8p23f)); };
  const auto two = [&](int i) { return __byte_perm(rounded(i), rounded(i + 1), 0x40); };
  const auto four = [&](int i) { return __byte_perm(two(i), two(i + 2), 0x5410); };
  return {four(0), four(4), four(8), four(12)};
}

template <typename T, bool kKeys>
__global__ void __launch_bounds__(kQuantiseThreads, 2)
    quantise(const Shape shape, const Heads x, const float* mean, const Heads out, float* scales) {
  constexpr int kAtOnce = kQuantiseThreads / kRowLanes, kEach = kScaledKeys / kAtOnce;
  const Place place = Place::of(shape, parts(shape.queries, kScaledKeys));
  const int channel = threadIdx.x % kRowLanes * kSpan;
  const int first = place.part * kScaledKeys + threadIdx.x / kRowLanes;

  Pack<Pack<T, kSpan / 2>, 2> rows[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const T* row =
        reinterpret_cast<const T*>(place.in(x, shape.queries)[first + i * kAtOnce]) + channel;
    rows[i].at[0] = load<kSpan / 2>(row), rows[i].at[1] = load<kSpan / 2>(row + kSpan / 2);
  }
  Pack<float, kSpan> y[kEach];
  int bits[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    y[i] = convert<float>(same_bits<Pack<T, kSpan>>(rows[i]));
    if constexpr (kKeys) {
      y[i] = y[i] -
             *reinterpret_cast<const Pack<float, kSpan>*>(mean + place.flat * kHeadSize + channel);
    }
    rotate(y[i], channel);
    bits[i] = largest_bits(y[i]);
  }
  if constexpr (kKeys) {
    __shared__ int of_warp[kQuantiseThreads / kWarp];
    int most = 0;
    for (int own : bits) most = max(most, own);
    most = __reduce_max_sync(kAllLanes, most);
    if (lane_id() == 0) of_warp[threadIdx.x / kWarp] = most;
    __syncthreads();
    for (int other : of_warp) most = max(most, other);
    for (int& own : bits) own = most;
    if (threadIdx.x == 0) scales[blockIdx.x] = __int_as_float(most) / (127 * kHeadSize);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int row = first + i * kAtOnce;
    const float largest = __int_as_float(bits[i]);
    if (row >= shape.queries) break;
    *reinterpret_cast<uint4*>(place.in(out, shape.queries)[row] + channel) =
        to_int8(y[i], 127 / largest);
    if (!kKeys && channel == 0) scales[place.flat * shape.queries + row] = largest / 127;
  }
}

}  // namespace samebits::prepare
