// Exact attention with the temporal bias. From scores to logits in base 2: scale * score + bias,
// and -inf past the last key.
//
// Nearly every tile lies outside the biased frames or inside one of them. Its logits are then an
// affine function of each row's scores, which costs nothing: the caller folds it into the FMA
// before its exponential. Only a tile that a frame's edge or the end crosses is rewritten score by
// score.
#pragma once

#include "temporal.h"
#include "vendor/attention/op.cuh"

namespace samebits {

template <int N>
SAMEBITS_DEVICE void apply(Affine& map, Accumulator<N>& tile) {
  tile.for_each([&](float& x, int r, int, int) { x = fmaf(x, map.scale[r], map.offset[r]); });
  map = {{1, 1}, {0, 0}};
}

// For a tile whose columns begin at `first`.
template <int N>
SAMEBITS_DEVICE void hide_from(int stop, int first, Accumulator<N>& tile, Affine& map) {
  if (__builtin_expect(first + N <= stop, true)) return;
  apply(map, tile);  // First, since a scale of 0 would make NaN of -inf.
  hide_columns(tile, first, stop);
}

// The bias of a warp's rows. They are queries and the columns keys, or the other way round.
template <bool kRowsAreQueries>
class RowBias {
 public:
  SAMEBITS_DEVICE RowBias(const Bias& bias, int first_row) : bias_(bias) {
    const Frames& rows = kRowsAreQueries ? bias.target : bias.source;
    const bool any = first_row < rows.stop && first_row + kWarpRows > rows.start;
    stop_ = any ? columns().stop : 0;
    for (int r = 0; r < 2; ++r) {
      own_entries_[r] = rows.of(own_row(first_row, r)) * frame_step(kRowsAreQueries);
    }
  }

  template <int N>
  SAMEBITS_DEVICE bool meets(int first) const {
    return __builtin_expect(first < stop_ && first + N > columns().start, false);
  }

  // For a tile that it meets, and a map that has no offset yet.
  template <int N>
  SAMEBITS_DEVICE void add(int first, Accumulator<N>& tile, Affine& map) const {
    const uint32_t frame = columns().of(first), last = columns().of(first + N - 1);
    if (first >= columns().start && frame == last) {
      for (int r = 0; r < 2; ++r) map.offset[r] = at(r, frame);
      return;
    }
    apply(map, tile);
    // One pass for each frame that the tile crosses. That is two, unless frames are tiny.
    for (int start = max(first, columns().start); start < min(first + N, columns().stop);) {
      const uint32_t crossed = columns().of(start);
      const int stop = columns().start + (crossed + 1) * columns().rows;
      const float biases[] = {at(0, crossed), at(1, crossed)};
      const unsigned own = first + own_column() - start, length = stop - start;
      tile.for_each([&](float& x, int r, int column, int) {
        if (own + column < length) x += biases[r];
      });
      start = stop;
    }
  }

 private:
  SAMEBITS_DEVICE const Frames& columns() const {
    return kRowsAreQueries ? bias_.source : bias_.target;
  }

  // How far apart the table has two neighbouring frames of the target, or of the source.
  SAMEBITS_DEVICE uint32_t frame_step(bool of_target) const {
    return of_target ? bias_.source.count + 1 : 1;
  }

  SAMEBITS_DEVICE float at(int r, uint32_t frame) const {
    return __ldg(bias_.table + (own_entries_[r] + frame * frame_step(!kRowsAreQueries)));
  }

  const Bias& bias_;
  int stop_;
  uint32_t own_entries_[2];
};

// The forward's map for a tile that ends at `stop` or before, from one that only scales.
template <int N>
SAMEBITS_DEVICE Affine with_bias(Affine map, const RowBias<true>& bias, Accumulator<N>& tile,
                                 int first, int stop) {
  if (bias.meets<N>(first)) bias.add(first, tile, map);
  hide_from(stop, first, tile, map);
  return map;
}

template <typename T>
struct BiasedOp : DenseOp<T, kHeadSize> {
  Bias bias;

  SAMEBITS_DEVICE Affine scaling() const {
    return {{this->scale * kLog2e, this->scale * kLog2e}, {0, 0}};
  }

  SAMEBITS_DEVICE auto logits(const Place&, int first_row) const {
    return [this, rows = RowBias<true>(bias, first_row)](auto& tile, Visit visit) {
      return with_bias(scaling(), rows, tile, visit.first, this->shape.keys);
    };
  }

  template <bool kRowsAreQueries>
  SAMEBITS_DEVICE auto gradient_logits(const Place&, int first_row) const {
    return [this, rows = RowBias<kRowsAreQueries>(bias, first_row)](auto& tile, Visit visit) {
      Affine map = scaling();
      if (rows.template meets<kBlock>(visit.first)) {
        rows.add(visit.first, tile, map);
        apply(map, tile);
      }
      return map.scale[0];
    };
  }
};

}  // namespace samebits
