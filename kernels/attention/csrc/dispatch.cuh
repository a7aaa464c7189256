// Picks the op for a job's dtype, head size and mask.
#pragma once

#include "causal.cuh"
#include "masked.cuh"
#include "plain.cuh"

namespace samebits {

// Calls `f` with a value of the job's type, and with its head size as a constant.
template <typename F>
void dispatch_heads(const Attention& job, F&& f) {
  dispatch_half(job.dtype, [&](auto element) {
    job.shape.head_size == 64 ? f(element, std::integral_constant<int, 64>{})
                              : f(element, std::integral_constant<int, 128>{});
  });
}

template <typename F>
void dispatch_op(const Attention& job, const Hiding& hiding, F&& f) {
  dispatch_heads(job, [&](auto element, auto size) {
    using T = decltype(element);
    if (hiding.mask) return f(MaskedOp<T, size()>{{job}, *hiding.mask});
    hiding.is_causal ? f(CausalOp<T, size()>{{{job}}}) : f(PlainOp<T, size()>{{job}});
  });
}

}  // namespace samebits
