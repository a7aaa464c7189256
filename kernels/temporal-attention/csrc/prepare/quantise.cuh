// From a balanced tensor y to int8 = round(y / scale), with scale = max|y| / 127.
//
// q and k are first multiplied by the Hadamard matrix. That keeps their products, but for a factor
// of 128, and spreads a large channel over all the others. Fixed signs before it keep it from
// gathering a constant row into one channel.
//
// A query has a scale of its own, and a tile of keys or of values shares one, so all three fold
// into the softmax's FMA. A block takes such a tile, and a thread 16 channels of four of its rows.
#pragma once

#include "balance.cuh"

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

template <typename Value, typename F>
SAMEBITS_DEVICE Value over_row(Value value, F&& combine) {
#pragma unroll
  for (int distance = 1; distance < kRowLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The bits of max(|y|, least). As integers a NaN is the largest, so it reaches the scale.
SAMEBITS_DEVICE int largest_bits(const Pack<float, kSpan>& y, float least) {
  int bits = __float_as_int(least);
#pragma unroll
  for (float value : y.at) bits = max(bits, __float_as_int(value) & INT_MAX);
  return bits;
}

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
SAMEBITS_DEVICE uint32_t to_int8(float a, float b, float c, float d, float factor) {
  const auto rounded = [&](float y) { return __float_as_uint(fmaf(y, factor, 0x1.8p23f)); };
  return __byte_perm(__byte_perm(rounded(a), rounded(b), 0x40),
                     __byte_perm(rounded(c), rounded(d), 0x40), 0x5410);
}

// A thread's share of a balanced tile. Its four rows are those whose weights one lane of fast.cuh
// packs into a word. A row past the end or of a hidden key is zeros.
template <typename T>
struct Share {
  static constexpr int kRows = 4;
  static_assert(kRows * kQuantiseThreads == kTileRows * kRowLanes);

  const Place place;
  const int slot = threadIdx.x / kRowLanes, channel = threadIdx.x % kRowLanes * kSpan;
  Pack<float, kSpan> y[kRows];

  SAMEBITS_DEVICE int row(int i) const {
    return place.part * kTileRows + slot / 4 * 16 + slot % 4 * 2 + i / 2 * 8 + i % 2;
  }

  template <typename Counts>
  SAMEBITS_DEVICE Share(const Place& place, const Rows& from, const Channelwise& by, Counts counts)
      : place(place) {
    Pack<Pack<T, kSpan / 2>, 2> rows[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const T* first = reinterpret_cast<const T*>(from[row(i)]) + channel;
      rows[i].at[0] = load<kSpan / 2>(first), rows[i].at[1] = load<kSpan / 2>(first + kSpan / 2);
    }
    const auto own = [&](const float* all) {
      return *reinterpret_cast<const Pack<float, kSpan>*>(all + channel);
    };
    const Pack<float, kSpan> mean = own(by.mean), factor = own(by.factor);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      y[i] = (convert<float>(same_bits<Pack<T, kSpan>>(rows[i])) - mean) * factor;
      if (!counts(row(i))) y[i] = {};
    }
  }

  // For q and k. An outlier, an infinity or a NaN keeps the head exact.
  SAMEBITS_DEVICE void check_and_rotate(Balance& balance) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      auto& own = y[i];
      float squares = 0;
#pragma unroll
      for (float value : own.at) squares = fmaf(value, value, squares);
      squares = over_row(squares, [](float a, float b) { return a + b; });
      if (!(squares <= balance.most_squares)) balance.stays_exact = true;
      rotate(own, channel);
    }
  }

  SAMEBITS_DEVICE float largest_of_tile(float least) const {
    __shared__ int of_warp[kQuantiseThreads / kWarp];
    int most = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) most = max(most, largest_bits(y[i], least));
    most = __reduce_max_sync(kAllLanes, most);
    if (lane_id() == 0) of_warp[threadIdx.x / kWarp] = most;
    __syncthreads();
    for (int other : of_warp) most = max(most, other);
    return __int_as_float(most);
  }

  SAMEBITS_DEVICE void store_row(int i, const Rows& to, float largest) const {
    const auto word = [&](int j) {
      return to_int8(y[i].at[j], y[i].at[j + 1], y[i].at[j + 2], y[i].at[j + 3], 127 / largest);
    };
    if (row(i) >= to.count) return;
    *reinterpret_cast<uint4*>(to[row(i)] + channel) = {word(0), word(4), word(8), word(12)};
  }
};

constexpr float kLeast = 1e-30f;  // A row of zeros must not divide by 0.

template <typename T>
__global__ void __launch_bounds__(kQuantiseThreads, 2)
    quantise_queries(const __grid_constant__ Job job, Balance* balances, const Heads out,
                     float* scales) {
  const int rows = job.shape.queries;
  const Place place = Place::of(job.shape, parts(rows, kTileRows));
  Balance& balance = balances[place.flat];
  Share<T> own(place, place.in(job.q, rows), balance.q, [&](int row) { return row < rows; });
  own.check_and_rotate(balance);
#pragma unroll
  for (int i = 0; i < own.kRows; ++i) {
    const float largest = __int_as_float(
        over_row(largest_bits(own.y[i], kLeast), [](int a, int b) { return max(a, b); }));
    own.store_row(i, place.in(out, rows), largest);
    if (own.channel == 0 && own.row(i) < rows)
      scales[place.flat * rows + own.row(i)] = largest / 127;
  }
}

template <typename T>
__global__ void __launch_bounds__(kQuantiseThreads, 2)
    quantise_keys(const __grid_constant__ Job job, Balance* balances, const Heads out,
                  TileScales* scales) {
  const int rows = job.shape.keys;
  const Place place = Place::of(job.shape, parts(rows, kTileRows));
  Balance& balance = balances[place.flat];
  Share<T> own(place, place.in(job.k, rows), balance.k,
               [&](int row) { return is_seen(job, place, row); });
  own.check_and_rotate(balance);
  const float largest = own.largest_of_tile(kLeast);
#pragma unroll
  for (int i = 0; i < own.kRows; ++i) own.store_row(i, place.in(out, rows), largest);
  if (threadIdx.x == 0) scales[blockIdx.x] = {largest / (127 * kHeadSize), 0};
}

// It follows quantise_keys, and transposes each tile. The error grows with a tile's largest value,
// and any one tile may get most of the attention. The two bounds on that value also keep the
// weights of all tiles within the range of fast.cuh's sums.
template <typename T>
__global__ void __launch_bounds__(kQuantiseThreads, 2)
    quantise_values(const __grid_constant__ Job job, Balance* balances, const Heads out,
                    TileScales* scales) {
  constexpr float kLeastValue = 1, kMostValue = 16;  // In deviations.
  constexpr int kWords = kTileRows / 4, kChunks = kWords / 4;
  __shared__ __align__(16) uint32_t words[kHeadSize][kWords];
  const int rows = job.shape.keys;
  const Place place = Place::of(job.shape, parts(rows, kTileRows));
  Balance& balance = balances[place.flat];
  const Share<T> own(place, place.in(job.v, rows), balance.v,
                     [&](int row) { return is_seen(job, place, row); });
  const float largest = own.largest_of_tile(kLeastValue);
#pragma unroll
  for (int j = 0; j < kSpan; ++j) {
    words[own.channel + j][own.slot ^ own.channel / kSpan * 4] =  // In 32 different banks.
        to_int8(own.y[0].at[j], own.y[1].at[j], own.y[2].at[j], own.y[3].at[j], 127 / largest);
  }
  __syncthreads();
  auto* tile = reinterpret_cast<uint4*>(place.in(out, INT_MAX)[place.part * kTileRows]);
  for (int i = threadIdx.x; i < kHeadSize * kChunks; i += kQuantiseThreads) {
    const int channel = i / kChunks;
    tile[i] = reinterpret_cast<const uint4*>(words[channel])[i % kChunks ^ channel / kSpan];
  }
  if (threadIdx.x > 0) return;
  scales[blockIdx.x].log_v = log2f(largest / 127);
  if (!(largest <= kMostValue)) balance.stays_exact = true;
}

}  // namespace samebits::prepare
