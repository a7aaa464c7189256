// The forward with q and k in 8 bits. A query's scale and a tile of keys' both join the map from
// scores to logits, so they cost nothing for each score. prepare/quantise.cuh makes them.
#pragma once

#include "bias.cuh"

namespace samebits {

template <int N>
struct ScaledKeys : KeyRange<N> {
  const TileScales* scales;

  SAMEBITS_DEVICE Visit next() {
    Visit visit = KeyRange<N>::next();
    visit.scales = __ldg(reinterpret_cast<const float2*>(scales + visit.first / kTileRows));
    return visit;
  }
};

template <typename T>
struct Int8Op : BiasedOp<T> {
  using Key = int8_t;

  Scales scales;

  SAMEBITS_DEVICE bool skips(const Place& place) const {
    return this->balances[place.flat].stays_exact;
  }

  template <int N>
  SAMEBITS_DEVICE ScaledKeys<N> keys(const Place& place, int) const {
    const int count = this->shape.keys;
    return {{0, count}, scales.tiles + place.flat * parts(count, kTileRows)};
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place& place, int first_row) const {
    const int queries = this->shape.queries;
    Affine own = this->scaling();
    for (int r = 0; r < 2; ++r) {
      own.scale[r] *= scales.q[place.flat * queries + min(own_row(first_row, r), queries - 1)];
    }
    const RowBias<true> rows(this->bias, first_row);
    return [this, &place, own, rows](Visit visit) {
      const Affine map{{own.scale[0] * visit.scales.x, own.scale[1] * visit.scales.x}, {0, 0}};
      return TileBias<N>(map, rows, this->entries_from(place, visit.first), visit.first,
                         this->shape.keys);
    };
  }
};

}  // namespace samebits
