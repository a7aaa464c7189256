// The forward with q and k in 8 bits. A query's scale and a tile of keys' both join the map from
// scores to logits, so they cost nothing for each score. prepare/quantise.cuh makes them.
#pragma once

#include "bias.cuh"

namespace samebits {

template <int N>
struct ScaledKeys : KeyRange<N> {
  const float* scales;

  SAMEBITS_DEVICE Visit next() {
    Visit visit = KeyRange<N>::next();
    visit.scale = __ldg(scales + visit.first / kScaledKeys);
    return visit;
  }
};

template <typename T>
struct Int8Op : BiasedOp<T> {
  using Key = int8_t;

  Scales scales;

  template <int N>
  SAMEBITS_DEVICE ScaledKeys<N> keys(const Place& place, int) const {
    const int count = this->shape.keys;
    return {{0, count}, scales.k + place.flat * parts(count, kScaledKeys)};
  }

  SAMEBITS_DEVICE auto logits(const Place& place, int first_row) const {
    const int queries = this->shape.queries;
    Affine own = this->scaling();
    for (int r = 0; r < 2; ++r) {
      own.scale[r] *= scales.q[place.flat * queries + min(own_row(first_row, r), queries - 1)];
    }
    return [this, own, rows = RowBias<true>(this->bias, first_row)](auto& tile, Visit visit) {
      const Affine map{{own.scale[0] * visit.scale, own.scale[1] * visit.scale}, {0, 0}};
      return with_bias(map, rows, tile, visit.first, this->shape.keys);
    };
  }
};

}  // namespace samebits
