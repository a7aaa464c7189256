// Evens out a head's channels before they are quantised. None of it changes the exact result:
//
//   k loses its mean, which changes no softmax.
//   A channel of q is multiplied by what that of k is divided by, so that the two are of one size.
//   v loses its mean and is divided by its deviation. The epilogue undoes both.
//
// So rough moments will do, and they are of at most kSample rows, evenly spaced. A block takes one
// head, and adds in one order.
#pragma once

#include "../vendor/tiles/tile.cuh"
#include "mask.cuh"

namespace samebits::prepare {

constexpr int kSample = 1024;
constexpr int kBalanceThreads = 1024;

// A head stays exact if a row of q or k is over kOutlier times as long as is usual there. The error
// of a logit grows with both lengths, and a row of large logits has most of the output's norm.
constexpr float kOutlier = 3;
// It also does if its logits would have a deviation over kSharpest, were q and k independent.
constexpr float kSharpest = 5;

constexpr int kLanes = kHeadSize / 8, kAtOnce = kBalanceThreads / kLanes;

struct Sums {
  float of_slot[kAtOnce][kHeadSize], means[kHeadSize];
  int counts[kAtOnce];
};

// Thread c < kHeadSize gets the mean of f(x, channel) over the sampled rows' channel c.
template <typename T, bool kOfKeys, typename F>
SAMEBITS_DEVICE float sample_mean(const Job& job, const Place& place, const Heads& x, F&& f) {
  constexpr int N = kHeadSize / kLanes;
  auto& [sums, _, counts] = dynamic_shared<Sums>();
  const int rows = kOfKeys ? job.shape.keys : job.shape.queries, stride = parts(rows, kSample);
  const int slot = threadIdx.x / kLanes, channel = threadIdx.x % kLanes * N;
  Pack<float, N> sum{};
  int count = 0;
#pragma unroll 4
  for (int i = slot; i < kSample; i += kAtOnce) {
    const int row = i * stride;
    const auto own = load<N>(reinterpret_cast<const T*>(place.in(x, rows)[row]) + channel);
    const bool counts_in = kOfKeys ? is_seen(job, place, row) : row < rows;
    const Pack<float, N> values = convert<float>(own);
    for (int j = 0; j < N; ++j) sum.at[j] += counts_in ? f(values.at[j], channel + j) : 0;
    count += counts_in;
  }
  __syncthreads();
  for (int j = 0; j < N; ++j) sums[slot][channel + j] = sum.at[j];
  if (channel == 0) counts[slot] = count;
  __syncthreads();
  float total = 0;
  count = 0;
  if (threadIdx.x < kHeadSize) {
    for (int i = 0; i < kAtOnce; ++i) total += sums[i][threadIdx.x], count += counts[i];
  }
  return total / max(count, 1);
}

// Sets that thread's mean, and returns its deviation. q keeps its mean, which counts as 0.
template <typename T, bool kOfKeys>
SAMEBITS_DEVICE float deviation(const Job& job, const Place& place, const Heads& x,
                                Channelwise& to) {
  float* means = dynamic_shared<Sums>().means;
  float mean = 0;
  if constexpr (kOfKeys) mean = sample_mean<T, true>(job, place, x, [](float v, int) { return v; });
  if (threadIdx.x < kHeadSize) to.mean[threadIdx.x] = means[threadIdx.x] = mean;
  __syncthreads();
  const float variance = sample_mean<T, kOfKeys>(job, place, x, [&](float v, int channel) {
    return (v - means[channel]) * (v - means[channel]);
  });
  return sqrtf(variance + 1e-30f);
}

template <typename T>
__global__ void __launch_bounds__(kBalanceThreads)
    balance(const __grid_constant__ Job job, bool with_values, Balance* balances) {
  const Place place = Place::of(job.shape, 1);
  Balance& own = balances[place.flat];
  const float q = deviation<T, false>(job, place, job.q, own.q);
  const float k = deviation<T, true>(job, place, job.k, own.k);
  const float v = with_values ? deviation<T, true>(job, place, job.v, own.v) : 1;

  __shared__ float squares[kHeadSize];
  if (const int c = threadIdx.x; c < kHeadSize) {
    own.q.factor[c] = sqrtf(k / q), own.k.factor[c] = sqrtf(q / k);
    own.v.factor[c] = 1 / v, own.v_units[c] = v;
    squares[c] = q * k;
  }
  const bool is_finite = __syncthreads_and(isfinite(v));
  if (threadIdx.x > 0) return;
  float usual = 0;  // The sum of squares in a row of q, and so of k.
  for (float square : squares) usual += square;
  own.most_squares = kOutlier * kOutlier * usual;
  own.stays_exact = !(is_finite && job.scale * usual <= kSharpest * sqrtf(kHeadSize));
}

}  // namespace samebits::prepare
