// Exact attention with the temporal bias and a mask of keys. From scores to logits in base 2:
// scale * score + bias + mask, and -inf past the last key.
//
// Nearly every tile lies outside the biased frames or inside one of them. Its logits are then an
// affine function of each row's scores, which costs nothing: the caller folds it into the FMA
// before its exponential. A tile is rewritten score by score only if a frame's edge or the end
// crosses it, or if the mask has an entry for it.
#pragma once

#include "temporal.h"
#include "vendor/attention/op.cuh"

namespace samebits {

SAMEBITS_DEVICE Affine scaled_by(float scale) { return {{scale, scale}, {0, 0}}; }

template <int N, typename Score>
SAMEBITS_DEVICE Accumulator<N> mapped(const Accumulator<N, Score>& tile, const Affine& map) {
  Accumulator<N> logits;
  logits.for_each([&](float& x, int r, int, int i) { x = map.logit(r, tile.at[i]); });
  return logits;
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

  // For a tile that it meets. If that lies inside one frame, the bias becomes the map's offset.
  template <int N>
  SAMEBITS_DEVICE bool folds_into(Affine& map, int first) const {
    const uint32_t frame = columns().of(first);
    if (first < columns().start || frame != columns().of(first + N - 1)) return false;
    for (int r = 0; r < 2; ++r) map.offset[r] = at(r, frame);
    return true;
  }

  // One pass for each frame that the tile crosses. That is two, unless frames are tiny.
  template <int N>
  SAMEBITS_DEVICE void add_to(Accumulator<N>& logits, int first) const {
    for (int start = max(first, columns().start); start < min(first + N, columns().stop);) {
      const uint32_t crossed = columns().of(start);
      const int stop = columns().start + (crossed + 1) * columns().rows;
      const float biases[] = {at(0, crossed), at(1, crossed)};
      const unsigned own = first + own_column() - start, length = stop - start;
      logits.for_each([&](float& x, int r, int column, int) {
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

// `entries` begins at the tile's first key.
template <bool kRowsAreQueries, int N>
SAMEBITS_DEVICE void add_mask(Accumulator<N>& logits, const float* entries) {
  logits.for_each([&](float& x, int r, int column, int) {
    x += __ldg(entries + (kRowsAreQueries ? own_column() + column : own_row(0, r)));
  });
}

// From a tile of N scores, whose keys end at `stop` or before, to the forward's map. `map` is given
// as one that only scales, and `entries` are the mask's for this tile, if it has any.
template <int N>
class TileBias {
 public:
  SAMEBITS_DEVICE TileBias(const Affine& map, const RowBias<true>& bias, const float* entries,
                           int first, int stop)
      : map_(map), bias_(bias), entries_(entries), first_(first), stop_(stop) {
    has_edge_ = bias.meets<N>(first) && !bias.folds_into<N>(map_, first);
    is_affine_ = !has_edge_ && !entries && first + N <= stop;
  }

  template <typename Score>
  SAMEBITS_DEVICE Affine operator()(Accumulator<N, Score>& tile) const {
    if (__builtin_expect(is_affine_, true)) return map_;
    Accumulator<N> logits = mapped(tile, map_);
    if (has_edge_) bias_.add_to(logits, first_);
    if (entries_) add_mask<true>(logits, entries_);
    if (first_ + N > stop_) hide_columns(logits, first_, stop_);
    if constexpr (std::is_same_v<Score, int>) {
      constexpr float kSteps = 4096;  // Of a logit in fixed point. -inf becomes INT_MIN.
      tile.for_each([&](int& x, int, int, int i) { x = __float2int_rn(logits.at[i] * kSteps); });
      return scaled_by(1 / kSteps);
    } else {
      tile = logits;
      return scaled_by(1);
    }
  }

 private:
  Affine map_;
  const RowBias<true>& bias_;
  const float* entries_;
  int first_, stop_;
  bool has_edge_, is_affine_;
};

template <typename T>
struct BiasedOp : DenseOp<T, kHeadSize> {
  static constexpr bool kSkipsHeads = true;

  Bias bias;
  KeyMask mask;
  const Balance* balances;  // If there are any, INT8 takes most heads.

  SAMEBITS_DEVICE bool skips(const Place& place) const {
    return balances && !balances[place.flat].stays_exact;
  }

  SAMEBITS_DEVICE Affine scaling() const { return scaled_by(this->scale * kLog2e); }

  // The mask's entries from this key on, or null if its tile of keys has only zeros.
  SAMEBITS_DEVICE const float* entries_from(const Place& place, int key) const {
    if (__builtin_expect(!mask.entries, true)) return nullptr;
    const int64_t tile = place.flat * parts(this->shape.keys, kTileRows) + key / kTileRows;
    if (!uniform(mask.has_entries[tile])) return nullptr;
    return mask.entries + tile * kTileRows + key % kTileRows;
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place& place, int first_row) const {
    return [this, &place, rows = RowBias<true>(bias, first_row)](Visit visit) {
      return TileBias<N>(scaling(), rows, entries_from(place, visit.first), visit.first,
                         this->shape.keys);
    };
  }

  template <bool kRowsAreQueries>
  SAMEBITS_DEVICE auto gradient_logits(const Place& place, int first_row) const {
    const RowBias<kRowsAreQueries> rows(bias, first_row);
    return [this, &place, first_row, rows](auto& tile, Visit visit) {
      const float* entries = entries_from(place, kRowsAreQueries ? visit.first : first_row);
      const bool is_biased = rows.template meets<kBlock>(visit.first);
      if (!is_biased && !entries) return this->scale * kLog2e;

      Affine map = scaling();
      const bool has_edge = is_biased && !rows.template folds_into<kBlock>(map, visit.first);
      tile = mapped(tile, map);
      if (has_edge) rows.add_to(tile, visit.first);
      if (entries) add_mask<kRowsAreQueries>(tile, entries);
      return 1.0f;
    };
  }
};

}  // namespace samebits
