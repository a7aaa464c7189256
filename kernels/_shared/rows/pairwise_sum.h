// The order in which a table gradient is summed. It is part of an op's definition: to change it is
// to make a new version.
//
//   1. Take a table row's terms in order of position and cut them into leaves of kLeaf terms.
//   2. Sum each leaf from left to right in fp32, starting from +0.
//   3. Add the leaves' sums in neighbouring pairs, then those sums in pairs, until one is left.
//      A sum without a neighbour moves up as it is.
//
// Any aligned run of 2^k leaves is a subtree, so work may be split at any power of two without
// changing a bit. No sum is ever -0, so +0 pads a leaf or a level without changing one either.
#pragma once

#include "../core/scalar.h"

namespace samebits {

constexpr int kLeaf = 32;

// Step 3 over a stream of values. It works as a binary counter: bit k of the count says that a
// finished subtree of 2^k values is waiting for its neighbour.
template <typename Value>
class PairwiseSum {
 public:
  // Level k waits in waiting[k * stride]. Up to 2^n values need n levels.
  SAMEBITS_INLINE PairwiseSum(Value* waiting, int stride) : waiting_(waiting), stride_(stride) {}

  // Takes each value but the last.
  SAMEBITS_INLINE void push(Value value) {
    int level = 0;
    for (; count_ >> level & 1; ++level) value = waiting_[level * stride_] + value;
    waiting_[level * stride_] = value;
    ++count_;
  }

  // Takes the last value and returns the sum of all.
  SAMEBITS_INLINE Value finish(Value value) const {
    for (int level = 0; count_ >> level; ++level) {
      if (count_ >> level & 1) value = waiting_[level * stride_] + value;
    }
    return value;
  }

 private:
  Value* waiting_;
  int stride_;
  uint32_t count_ = 0;
};

}  // namespace samebits
