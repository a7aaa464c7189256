// Picks each kernel's element type and access width, and launches.
#include "swiglu.cuh"

namespace samebits::cuda {

using swiglu::kThreads;
using swiglu::kWarps;

void forward(const SwiGlu& job, const Batch& out, void* stream) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const unsigned blocks = Strip<kPackSize<T>, kWarps>::blocks(job.rows, out.width);
    const auto launch = [&](auto packed) {
      swiglu::forward<T, packed()>
          <<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, out);
    };
    dispatch_packed<T, kPackSize<T>>(launch, job.x.value, job.x.gate, out);
  });
  check_launch("swiglu");
}

void backward(const SwiGlu& job, const Batch& grad, const Halves& x_grad, void* stream) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const unsigned blocks = Strip<kPackSize<T>, kWarps>::blocks(job.rows, grad.width);
    const auto launch = [&](auto packed) {
      swiglu::backward<T, packed()>
          <<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, grad, x_grad);
    };
    dispatch_packed<T, kPackSize<T>>(launch, job.x.value, job.x.gate, grad);
  });
  check_launch("swiglu_backward");
}

}  // namespace samebits::cuda
