// Sol's forward. A block of queries starts from the sum of the key blocks that are approximated,
// takes the keys that all share, and then those on its own list. prepare/route.cuh makes the sums
// and the lists.
#pragma once

#include "bias.cuh"

namespace samebits {

// Walks a list upwards.
class ListedBlocks {
 public:
  const int count;

  SAMEBITS_DEVICE ListedBlocks(int count, const uint32_t* words) : count(count), words_(words) {}

  SAMEBITS_DEVICE Visit next() {
    while (!bits_) bits_ = __ldg(words_ + ++word_);
    const int bit = __ffs(bits_) - 1;
    bits_ &= bits_ - 1;
    return {(32 * word_ + bit) * kBlock};
  }

 private:
  const uint32_t* words_;
  uint32_t bits_ = 0;
  int word_ = -1;
};

// For warps that are handed a list's blocks. Where one begins matters to them only if it may be
// short, and that one would be the last.
struct ListEnds {
  int count, last, index = 0;

  SAMEBITS_DEVICE Visit next() { return {++index == count ? last : 0}; }
};

template <typename T>
struct SolOp : BiasedOp<T> {
  static constexpr bool kSharesKeys = false, kHasLists = true, kSkipsHeads = false;

  Routes sol;

  // The approximated blocks' logits are of centred keys and the others' are not, so each row's
  // maximum moves by its logit for the mean key.
  template <int kSteps>
  SAMEBITS_DEVICE void start(OnlineSoftmax<T, kHeadSize>& softmax, Operand<kSteps>& q,
                             const Place& place, int first_row) const {
    const Route* route = route_of(place, first_row);
    if (!route) return;
    const float* mean_key = sol.mean_key + place.flat * kHeadSize;
    float scores[2] = {};
    q.for_each([&](uint32_t word, int r, int byte) {
      const Pack<float, 2> pair = widen<T, 2>(word), mean = load<2>(mean_key + byte / sizeof(T));
      scores[r] = fmaf(pair.at[0], mean.at[0], fmaf(pair.at[1], mean.at[1], scores[r]));
    });
    for (int r = 0; r < 2; ++r) {
      softmax.row_max[r] = fmaf(quad_sum(scores[r]), this->scale * kLog2e, route->row_max);
      softmax.row_sum[r] = route->row_sum / 4;
    }
    softmax.out.for_each(
        [&](float& x, int, int column, int) { x = route->out[own_column() + column]; });
  }

  template <int N>
  SAMEBITS_DEVICE KeyRange<N> keys(const Place&, int) const {
    return {sol.shared.start, sol.shared.stop};
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place&, int first_row) const {
    return [this, rows = RowBias<true>(this->bias, first_row)](Visit visit) {
      return TileBias<N>(this->scaling(), rows, nullptr, visit.first, sol.shared.stop);
    };
  }

  SAMEBITS_DEVICE ListedBlocks listed(const Place& place, int row) const {
    const Route* route = route_of(place, row);
    if (!route) return {0, nullptr};
    return {route->listed,
            sol.lists + (route - sol.routes) * parts(this->shape.query_blocks(), 32)};
  }

  SAMEBITS_DEVICE ListEnds listed_ends(const Place& place, int row) const {
    const Route* route = route_of(place, row);
    return {uniform(route ? route->listed : 0), uniform(route ? route->last_listed * kBlock : 0)};
  }

  // The shared keys hold all that are biased.
  SAMEBITS_DEVICE auto listed_logits() const {
    return [this](Visit visit) {
      return [this, visit](Accumulator<kBlock>& tile) {
        Affine map = this->scaling();
        if (__builtin_expect(visit.first + kBlock > this->shape.keys, false)) {
          tile = mapped(tile, map);
          hide_columns(tile, visit.first, this->shape.keys);
          map = scaled_by(1);
        }
        return map;
      };
    };
  }

 private:
  // Null past the last block.
  SAMEBITS_DEVICE const Route* route_of(const Place& place, int row) const {
    const int blocks = this->shape.query_blocks();
    return row / kBlock < blocks ? sol.routes + place.flat * blocks + row / kBlock : nullptr;
  }
};

}  // namespace samebits
