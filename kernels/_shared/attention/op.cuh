// What the kernels here ask of an op. It is a struct that derives from DenseOp, travels as the
// kernels' argument, and replaces the members in which it differs.
//
// It must add these two, for the warp whose rows begin at `first_row`:
//
//   logits<N>(place, first_row)
//     A function (visit)(tile) for tiles of N keys. The first call is made while the scores are
//     being computed. The second may rewrite them, must hide the keys past the last, and returns
//     the map to logits: an Affine or a RoundedScale.
//   gradient_logits<kRowsAreQueries>(place, first_row)
//     A function (tile, visit) for the backward. It may rewrite a tile of scores, and returns the
//     factor that makes logits of them. The kernels hide what lies past the ends.
#pragma once

#include "softmax.cuh"

namespace samebits {

// A tile of scores that a thread block is to compute. Only some ops read more than `first`.
struct Visit {
  int first;            // Its first column.
  bool masked = false;  // The mask has to be read for it.
  float2 scales{};      // Of its keys and of its values.
};

// The keys from `start` to `stop` in tiles of N, upwards. Call next() `count` times.
template <int N>
struct KeyRange {
  int count, first;

  SAMEBITS_DEVICE KeyRange(int start, int stop) : count(parts(stop - start, N)), first(start) {}
  SAMEBITS_DEVICE Visit next() { return {(first += N) - N}; }
};

// How a tile of queries stands to a tile of keys.
struct Meeting {
  bool skipped, masked;
  int turn;  // How many earlier tiles of keys those queries do not skip.
};

template <typename T, int kSize>
struct DenseOp : Attention {
  using Out = T;
  using Key = T;    // And query.
  using Value = T;  // In 8 bits, v is whole tiles of kTileRows, each of them transposed.
  using Softmax = OnlineSoftmax<T, kSize>;
  static constexpr int kHeadSize = kSize;

  static constexpr bool kFlushesOutput = false;  // Whether a subnormal output becomes 0.
  // The thread blocks of a cluster can share keys only if they visit the same ones.
  static constexpr bool kSharesKeys = true;
  // Whether each warpgroup goes on with a list of its own. That is for Sol, where start(),
  // listed(), listed_ends() and listed_logits() are described.
  static constexpr bool kHasLists = false;
  // Whether it has skips(place), by which the forward leaves a head to another launch.
  static constexpr bool kSkipsHeads = false;
  // Whether a tile of queries visits only the keys up to its own, so that later ones take longer.
  static constexpr bool kCausal = false;
  // Whether the softmax takes a tile in two steps, its upper half first, as only Hopper's forward
  // can. Then its operand is `upper`, `lower`, and the correction `between` their products with v.
  static constexpr bool kTakesHalves = false;

  // Those that the tile of queries from `first_query` on visits.
  template <int N>
  SAMEBITS_DEVICE KeyRange<N> keys(const Place&, int first_query) const {
    return {0, shape.keys};
  }

  SAMEBITS_DEVICE Meeting meeting(const Place&, int first_query, int first_key) const {
    return {false, false, first_key / kTileRows};
  }
};

}  // namespace samebits
