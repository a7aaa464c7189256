// The gated residual and its backward on the CPU. All but the gate's gradient has the GPU's bytes.
#include <torch/csrc/stable/ops.h>

#include "gate.h"
#include "vendor/core/cpu.h"
#include "vendor/rows/cpu_gradients.h"

namespace samebits::cpu {

void forward(const Gated& gated, const Batch& residual, const Batch& out) {
  const int positions = gated.index.positions;
  const auto run = [&](int64_t begin, int64_t end) {
    const DefaultFloatMode mode;
    dispatch(gated.dtype, [&](auto element) {
      using T = decltype(element);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t b = i / positions, s = i % positions;
        const Line<T> gate = gated.gate.line<T>(0, gated.index.row(s)), y = gated.y.line<T>(b, s);
        const Line<T> from = residual.line<T>(b, s), to = out.line<T>(b, s);
        for (int64_t c = 0; c < out.width; ++c) to[c] = from[c] + gate[c] * y[c];
      }
    });
  };
  torch::stable::parallel_for(0, gated.batches * positions, ceil_div(kGrain, out.width), run);
}

void backward(const Gated& gated, const GatedGradients& grads) {
  const DefaultFloatMode mode;
  dispatch(gated.dtype, [&](auto element) {
    using T = decltype(element);
    Sums sums(gated.index.rows, gated.y.width);
    for (int64_t b = 0; b < gated.batches; ++b) {
      for (int s = 0; s < gated.index.positions; ++s) {
        const int row = gated.index.row(s);
        const Line<T> gate = gated.gate.line<T>(0, row), y = gated.y.line<T>(b, s);
        const Line<T> g = grads.out.line<T>(b, s), y_grad = grads.y.line<T>(b, s);
        for (int64_t c = 0; c < y.width; ++c) {
          y_grad[c] = gate[c] * g[c];
          sums[row][c] += double(g[c]) * double(y[c]);
        }
      }
    }
    sums.round_into<T>(grads.gate);
  });
}

}  // namespace samebits::cpu
