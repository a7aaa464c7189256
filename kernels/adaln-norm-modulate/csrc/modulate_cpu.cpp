// The modulation, and the whole backward, on the CPU. The forward's norm is torch's own.
#include <torch/csrc/stable/ops.h>

#include "modulate.h"
#include "vendor/core/cpu.h"
#include "vendor/rows/cpu_gradients.h"

namespace samebits::cpu {

void modulate_in_place(const Modulated& job, const Batch& shift, const Batch& out) {
  const int positions = job.index.positions;
  const auto run = [&](int64_t begin, int64_t end) {
    dispatch(job.dtype, [&](auto element) {
      using T = decltype(element);
      for (int64_t i = begin; i < end; ++i) {
        const int row = job.index.row(i % positions);
        const Line<T> line = out.line<T>(i / positions, i % positions);
        const Line<T> scales = job.scale.line<T>(0, row), shifts = shift.line<T>(0, row);
        for (int64_t c = 0; c < out.width; ++c)
          line[c] = modulate(line[c], T(1), scales[c], shifts[c]);
      }
    });
  };
  torch::stable::parallel_for(0, job.batches * positions, ceil_div(kGrain, out.width), run);
}

void backward(const Modulated& job, const ModulatedGradients& grads) {
  const DefaultFloatMode mode;
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t width = job.x.width;
    const Line<T> weight = job.weight.line<T>(0, 0);
    Sums of_shift(job.index.rows, width), of_scale(job.index.rows, width), of_weight(1, width);
    std::vector<double> of_norm(width);
    for (int64_t b = 0; b < job.batches; ++b) {
      for (int s = 0; s < job.index.positions; ++s) {
        const int row = job.index.row(s);
        const Line<T> g = grads.out.line<T>(b, s), x = job.x.line<T>(b, s);
        const Line<T> scale = job.scale.line<T>(0, row);
        for (int64_t c = 0; c < width; ++c) of_norm[c] = double(g[c]) * (1 + double(scale[c]));
        const double rstd =
            rms_norm_backward(of_norm, x, weight, job.eps, grads.x.line<T>(b, s), of_weight[0]);
        for (int64_t c = 0; c < width; ++c) {
          of_shift[row][c] += double(g[c]);
          of_scale[row][c] += double(g[c]) * double(weight[c]) * (rstd * double(x[c]));
        }
      }
    }
    of_shift.round_into<T>(grads.shift);
    of_scale.round_into<T>(grads.scale);
    of_weight.round_into<T>(grads.weight);
  });
}

}  // namespace samebits::cpu
