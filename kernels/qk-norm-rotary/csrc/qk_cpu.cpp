// The rotation, and the whole backward, on the CPU. The forward's norm is torch's own.
#include <torch/csrc/stable/ops.h>

#include "qk.h"
#include "vendor/core/cpu.h"
#include "vendor/rows/cpu_gradients.h"

namespace samebits::cpu {
namespace {

template <typename T>
void rotate_token(const QueryKey& job, const Normed& tensor, int64_t batch, int64_t position) {
  const Line<float> cos = job.cos.line<float>(0, position), sin = job.sin.line<float>(0, position);
  for (int64_t head = 0; head < tensor.heads; ++head) {
    const Line<T> line = tensor.out.line<T>(batch, position, head);
    for (int c = 0; c < job.pairs(); ++c) {
      const int p = job.partner(c);
      const T first = line[c], second = line[p];
      line[c] = first * T(cos[c]) - second * T(sin[c]);
      line[p] = second * T(cos[p]) + first * T(sin[p]);
    }
  }
}

template <typename T>
void backward_of(const QueryKey& job, const Normed& tensor) {
  Sums weight_grad(1, job.head_size());
  std::vector<double> of_norm(job.head_size());
  for (int64_t token = 0; token < job.batches * job.positions; ++token) {
    const int64_t b = token / job.positions, s = token % job.positions;
    const Line<float> cos = job.cos.line<float>(0, s), sin = job.sin.line<float>(0, s);
    for (int64_t head = 0; head < tensor.heads; ++head) {
      const Line<T> g = tensor.out.line<T>(b, s, head);
      for (int c = 0; c < job.head_size(); ++c) {
        of_norm[c] = g[c];
        if (c >= 2 * job.pairs()) continue;
        const double crossed = double(g[job.partner(c)]) * double(T(sin[job.partner(c)]));
        of_norm[c] = of_norm[c] * double(T(cos[c])) + (c < job.pairs() ? crossed : -crossed);
      }
      rms_norm_backward(of_norm, tensor.x.line<T>(b, s, head), tensor.weight.line<T>(0, 0), job.eps,
                        tensor.x_grad.line<T>(b, s, head), weight_grad[0]);
    }
  }
  weight_grad.round_into<T>(tensor.weight_grad);
}

}  // namespace

void rotate_in_place(const QueryKey& job) {
  for (const Normed& tensor : job.tensors) {
    const auto run = [&](int64_t begin, int64_t end) {
      dispatch(job.dtype, [&](auto element) {
        for (int64_t token = begin; token < end; ++token) {
          rotate_token<decltype(element)>(job, tensor, token / job.positions,
                                          token % job.positions);
        }
      });
    };
    const int64_t grain = ceil_div(kGrain, tensor.heads * job.head_size() + 1);
    torch::stable::parallel_for(0, job.batches * job.positions, grain, run);
  }
}

void backward(const QueryKey& job) {
  const DefaultFloatMode mode;
  for (const Normed& tensor : job.tensors) {
    dispatch(job.dtype, [&](auto element) { backward_of<decltype(element)>(job, tensor); });
  }
}

}  // namespace samebits::cpu
