// The products on the CPU.
#include <torch/csrc/stable/ops.h>

#include "swiglu.h"
#include "vendor/core/cpu.h"

namespace samebits::cpu {

void multiply(Dtype dtype, int64_t rows, const Batch& a, const Batch& b, const Batch& out) {
  const auto run = [&](int64_t begin, int64_t end) {
    dispatch(dtype, [&](auto element) {
      using T = decltype(element);
      for (int64_t row = begin; row < end; ++row) {
        const Line<T> left = a.line<T>(0, row), right = b.line<T>(0, row), to = out.line<T>(0, row);
        for (int64_t c = 0; c < out.width; ++c) to[c] = left[c] * right[c];
      }
    });
  };
  torch::stable::parallel_for(0, rows, ceil_div(kGrain, out.width), run);
}

}  // namespace samebits::cpu
