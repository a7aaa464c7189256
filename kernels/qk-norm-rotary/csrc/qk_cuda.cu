// Picks each kernel's element type and whether the heads are the usual ones, and launches.
#include "qk_backward.cuh"
#include "qk_forward.cuh"
#include "vendor/rows/fold.cuh"

namespace samebits::cuda {
namespace {

using qk::kBackwardWarps;
using qk::kForwardWarps;

// Calls `f` with a Lane. The backward's x_grad is contiguous, so it is packed if x is.
template <typename F>
void dispatch_lane(const QueryKey& job, F&& f) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto packed = [](const Normed& tensor) {
      return tensor.x.is_packed<T, kGroup>() && tensor.out.is_packed<T, kGroup>() &&
             tensor.weight.is_packed<T, kGroup>();
    };
    const bool usual = job.head_size() <= kWarp * kGroup && job.pairs() % kGroup == 0 &&
                       job.cos.is_packed<float>() && job.sin.is_packed<float>() &&
                       packed(job.tensors[0]) && packed(job.tensors[1]);
    usual ? f(qk::Lane<T, true>{}) : f(qk::Lane<T, false>{});
  });
}

}  // namespace

void forward(const QueryKey& job, void* stream) {
  dispatch_lane(job, [&](auto lane) {
    using L = decltype(lane);
    const int64_t heads = std::max(job.tensors[0].heads, job.tensors[1].heads);
    const int64_t per_token = ceil_div(heads, qk::kHeads<L>);
    const int64_t tasks = job.batches * job.positions * per_token;
    if (tasks == 0) return;
    const dim3 grid(Strip<1, kForwardWarps>::blocks(tasks, kWarp), 2);
    qk::forward<L><<<grid, kForwardWarps * kWarp, L::exchange_bytes(kForwardWarps),
                     static_cast<cudaStream_t>(stream)>>>(job, per_token);
    check_launch("qk_norm_rotary");
  });
}

void backward(const QueryKey& job, const Allocate& scratch, void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const int blocks = Strip<1, kBackwardWarps>::blocks(job.batches * job.positions, kWarp);
  dispatch_lane(job, [&](auto lane) {
    using L = decltype(lane);
    using W = Wide<typename L::T>;
    auto* of_q = static_cast<W*>(scratch(2 * sizeof(W) * blocks * job.head_size()));
    if (blocks) {
      qk::backward<L>
          <<<dim3(blocks, 2), kBackwardWarps * kWarp, L::exchange_bytes(kBackwardWarps), stream>>>(
              job, of_q);
    }
    const auto* of_k = of_q + int64_t{blocks} * job.head_size();
    fold_all<typename L::T>(stream, Fold{of_q, job.tensors[0].weight_grad, 1, nullptr, blocks},
                            Fold{of_k, job.tensors[1].weight_grad, 1, nullptr, blocks});
  });
}

}  // namespace samebits::cuda
