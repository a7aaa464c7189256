// Attention with no mask, rounded as cuDNN rounds it:
//
//   logit = r(r(scale * log2(e)) * score)
//
// where r() rounds to fp32. The scale is positive.
#pragma once

#include "vendor/attention/op.cuh"

namespace samebits {

template <typename T, int kHeadSize>
struct PlainOp : DenseOp<T, kHeadSize> {
  static constexpr bool kFlushesOutput = true;

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place&, int) const {
    return [this](Visit visit) {
      return [this, visit](Accumulator<N>& tile) {
        const int keys = this->shape.keys;
        if (__builtin_expect(visit.first + N > keys, false)) hide_columns(tile, visit.first, keys);
        return RoundedScale{this->scale * kLog2e};
      };
    };
  }

  template <bool kRowsAreQueries>
  SAMEBITS_DEVICE auto gradient_logits(const Place&, int) const {
    return [this](auto&, Visit) { return this->scale * kLog2e; };
  }
};

}  // namespace samebits
