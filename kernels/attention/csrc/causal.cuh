// Causal attention, in which query i sees the keys up to i. There are as many keys as queries.
#pragma once

#include "plain.cuh"

namespace samebits {

// Sets each score to -inf whose key comes after its query. Few tiles have any.
template <bool kRowsAreQueries, int N>
SAMEBITS_DEVICE void hide_later_keys(Accumulator<N>& tile, int first_row, int first_column) {
  const bool has_any =
      kRowsAreQueries ? first_column + N > first_row : first_row + kWarpRows > first_column;
  if (__builtin_expect(!has_any, true)) return;
  const int diagonal = own_row(first_row, 0) - first_column - own_column();
  tile.for_each([&](float& x, int r, int column, int) {
    if (kRowsAreQueries ? column - 8 * r > diagonal : column - 8 * r < diagonal) x = -INFINITY;
  });
}

// Where a tile of queries stops. One that lies past the end has no output, and visits one tile.
SAMEBITS_DEVICE int causal_stop(const Shape& shape, int first_query) {
  return first_query < shape.queries ? min(first_query + kTileRows, shape.keys) : 1;
}

// Rounded as cuDNN rounds it, which is as with no mask.
template <typename T, int kHeadSize>
struct CausalOp : PlainOp<T, kHeadSize> {
  static constexpr bool kCausal = true;

  template <int N>
  SAMEBITS_DEVICE KeyRange<N> keys(const Place&, int first_query) const {
    return {0, causal_stop(this->shape, first_query)};
  }

  SAMEBITS_DEVICE Meeting meeting(const Place&, int first_query, int first_key) const {
    return {first_query < first_key, false, first_key / kTileRows};
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place&, int first_row) const {
    return [this, first_row](Visit visit) {
      return [this, first_row, visit](Accumulator<N>& tile) {
        hide_later_keys<true>(tile, first_row, visit.first);
        return RoundedScale{this->scale * kLog2e};
      };
    };
  }

  template <bool kRowsAreQueries>
  SAMEBITS_DEVICE auto gradient_logits(const Place&, int first_row) const {
    return [this, first_row](auto& tile, Visit visit) {
      hide_later_keys<kRowsAreQueries>(tile, first_row, visit.first);
      return this->scale * kLog2e;
    };
  }
};

}  // namespace samebits
