// Picks the op for a job's dtype, head size and mask.
#pragma once

#include "masked.cuh"
#include "plain.cuh"

namespace samebits {

template <typename F>
void dispatch_op(const Attention& job, const Mask* mask, F&& f) {
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    if (job.shape.head_size == 64) {
      mask ? f(MaskedOp<T, 64>{{job}, *mask}) : f(PlainOp<T, 64>{{job}});
    } else {
      mask ? f(MaskedOp<T, 128>{{job}, *mask}) : f(PlainOp<T, 128>{{job}});
    }
  });
}

}  // namespace samebits
