// The forward's state for a warp's 16 queries: an online softmax in base 2.
//
//   top = the largest logit so far,  p = 2^(logit - top),  sum = sum(p),  out = sum(r(p) * v) / sum
//
// r() rounds to T for the tensor cores; all else is fp32. Keys are taken in one fixed order, and a
// row's state never meets another's, so the bytes follow from that head's values alone.
#pragma once

#include "logits.cuh"

namespace samebits {

// Finite, so that the first tile's rescaling is by 0 and not by NaN.
constexpr float kNoLogit = -1e30f;

// Walks a list of Sol's upwards. The caller knows how many blocks it has.
class ListedBlocks {
 public:
  SAMEBITS_DEVICE ListedBlocks(const Forward& job, const Place& place, int block)
      : words_(job.lists +
               (place.flat * job.shape.blocks() + block) * parts(job.shape.blocks(), 32)) {}

  SAMEBITS_DEVICE int next() {
    while (!bits_) bits_ = __ldg(words_ + ++word_);
    const int bit = __ffs(bits_) - 1;
    bits_ &= bits_ - 1;
    return 32 * word_ + bit;
  }

 private:
  const uint32_t* words_;
  uint32_t bits_ = 0;
  int word_ = -1;
};

// Q is the type of q and k: T, or int8_t.
template <typename T, typename Q>
class Softmax {
 public:
  static constexpr bool kQuantised = std::is_same_v<Q, int8_t>;
  using Score = std::conditional_t<kQuantised, int, float>;

  Operand<kHeadSteps<Q>> q;
  Accumulator<kHeadSize> out{};

  SAMEBITS_DEVICE Softmax(const Forward& job, const Place& place, int first_row)
      : job_(job), place_(place), first_row_(first_row), bias_(job.bias, first_row) {
    q.load(place.in(job.q), first_row);
    for (int r = 0; r < 2; ++r) {
      const int row = min(own_row(first_row, r), place.length - 1);
      scale_[r] = job.scale * kLog2e;
      if constexpr (kQuantised) scale_[r] *= job.q_scales[place.flat * place.length + row];
    }
  }

  // Starts from Sol's approximated blocks. Their logits are of centred keys and the others' are
  // not, so each row's top moves by its logit for the mean key.
  SAMEBITS_DEVICE void start_from(const Route& route) {
    const float* mean_key = job_.mean_key + place_.flat * kHeadSize;
    float scores[2] = {};
    q.for_each([&](int r, int byte, int step, int word) {
      const Pack<float, 2> pair = widen<T, 2>(q.at[step][word]);
      const Pack<float, 2> mean = load<2>(mean_key + byte / sizeof(T));
      scores[r] = fmaf(pair.at[0], mean.at[0], fmaf(pair.at[1], mean.at[1], scores[r]));
    });
    for (int r = 0; r < 2; ++r) {
      top_[r] = fmaf(quad_sum(scores[r]), scale_[r], route.top);
      sum_[r] = route.sum / 4;
    }
    out.for_each([&](float& x, int, int column, int) { x = route.out[own_column() + column]; });
  }

  // The scale of the keys from `first` on, to be asked for before their scores are ready.
  SAMEBITS_DEVICE float key_scale(int first) const {
    if constexpr (!kQuantised) return 1;
    const int64_t head = place_.flat * parts(place_.length, kScaledKeys);
    return __ldg(job_.k_scales + head + first / kScaledKeys);
  }

  // The weights p of the keys from `first` on, and 0 from `stop` on. Call rescale() before they are
  // added to `out`; until then a product of earlier weights may still be writing to it.
  template <bool kBiased = true, int N>
  SAMEBITS_DEVICE Accumulator<N> weigh(const Accumulator<N, Score>& scores, int first, int stop,
                                       float key_scale) {
    Accumulator<N> tile = scores.as_floats();
    Affine map{{scale_[0] * key_scale, scale_[1] * key_scale}, {0, 0}};
    if (kBiased && bias_.template meets<N>(first)) bias_.add(first, tile, map);
    mask_from(stop, first, tile, map);

    float largest[] = {tile.at[0], tile.at[1], tile.at[2], tile.at[3]};  // Two chains for each row.
#pragma unroll
    for (int i = 4; i < tile.kSize; ++i) largest[i % 4] = fmaxf(largest[i % 4], tile.at[i]);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float score = quad_max(fmaxf(largest[2 * r], largest[2 * r + 1]));
      const float top = fmaxf(top_[r], fmaf(score, map.scale[r], map.offset[r]));
      factor_[r] = power_of_two(top_[r] - top);
      sum_[r] *= factor_[r];
      top_[r] = top;
      map.offset[r] -= top;
    }
    tile.for_each([&](float& x, int r, int, int) {
      x = power_of_two(fmaf(x, map.scale[r], map.offset[r]));
      sum_[r] += x;
    });
    return tile;
  }

  // After the first few tiles a new top is rare, and a product with 1 changes no bytes.
  SAMEBITS_DEVICE void rescale() {
    if (__any_sync(kAllLanes, factor_[0] != 1 || factor_[1] != 1)) {
      out.for_each([&](float& x, int r, int, int) { x *= factor_[r]; });
    }
  }

  SAMEBITS_DEVICE void finish() const {
    const float sums[] = {quad_sum(sum_[0]), quad_sum(sum_[1])};
    out.template store<T>(place_.in(job_.out), first_row_, {1 / sums[0], 1 / sums[1]});
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = own_row(first_row_, r);
      if (job_.lse && row < place_.length && lane_id() % 4 == 0) {
        job_.lse[place_.flat * place_.length + row] = (top_[r] + log2f(sums[r])) / kLog2e;
      }
    }
  }

 private:
  const Forward& job_;
  const Place& place_;
  const int first_row_;
  const RowBias<true> bias_;
  float scale_[2], factor_[2];
  float top_[2] = {kNoLogit, kNoLogit};
  float sum_[2] = {0, 0};  // Of this lane's columns.
};

}  // namespace samebits
