// From a tile of scores to logits in base 2: scale * score + bias, and -inf past the last key.
//
// Nearly every tile lies outside the biased frames or inside one of them. Its logits are then an
// affine function of each row's scores, which costs nothing: the caller folds it into the FMA
// before its exponential. Only a tile that a frame's edge or the end crosses is rewritten score by
// score.
#pragma once

#include <cmath>

#include "fragments.cuh"

namespace samebits {

// For a lane's two rows: logit = scale * element + offset, with scale >= 0.
struct Affine {
  float scale[2], offset[2];
};

template <int N>
SAMEBITS_DEVICE void apply(Affine& map, Accumulator<N>& tile) {
  tile.for_each([&](float& x, int r, int, int) { x = fmaf(x, map.scale[r], map.offset[r]); });
  map = {{1, 1}, {0, 0}};
}

// For a tile whose columns begin at `first`.
template <int N>
SAMEBITS_DEVICE void mask_from(int stop, int first, Accumulator<N>& tile, Affine& map) {
  if (__builtin_expect(first + N <= stop, true)) return;
  const int own_stop = stop - first - own_column();
  apply(map, tile);  // First, since a scale of 0 would make NaN of -inf.
  tile.for_each([&](float& x, int, int column, int) {
    if (column >= own_stop) x = -INFINITY;
  });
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
      table_rows_[r] = rows.of(own_row(first_row, r)) * (rows.count + 1);
    }
  }

  template <int N>
  SAMEBITS_DEVICE bool meets(int first) const {
    return __builtin_expect(first < stop_ && first + N > columns().start, false);
  }

  // For a tile that it meets, and a map that has no offset yet.
  template <int N>
  SAMEBITS_DEVICE void add(int first, Accumulator<N>& tile, Affine& map) const {
    const uint32_t frame = columns().of(first);
    if (first >= columns().start && frame == columns().of(first + N - 1)) {
      for (int r = 0; r < 2; ++r) map.offset[r] = at(r, frame);
    } else {
      tile.for_each([&](float& x, int r, int column, int) {
        x = fmaf(x, map.scale[r], at(r, columns().of(first + own_column() + column)));
      });
      map = {{1, 1}, {0, 0}};
    }
  }

 private:
  SAMEBITS_DEVICE const Frames& columns() const {
    return kRowsAreQueries ? bias_.source : bias_.target;
  }

  SAMEBITS_DEVICE float at(int r, uint32_t frame) const {
    return __ldg(bias_.table + (table_rows_[r] + frame));
  }

  const Bias& bias_;
  int stop_;
  uint32_t table_rows_[2];
};

}  // namespace samebits
