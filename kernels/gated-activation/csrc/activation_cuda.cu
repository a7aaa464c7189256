// Picks each kernel's element type and activation, and launches.
#include "activation.cuh"

namespace samebits::cuda {

using activation::kThreads;
using activation::RowStrip;

void forward(const Activated& job, const Batch& prefix, const Batch& out, void* stream) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel = job.activation == Activation::kSilu
                            ? activation::forward<T, Activation::kSilu>
                            : activation::forward<T, Activation::kGeluTanh>;
    const unsigned blocks = RowStrip<T>::blocks(job.rows.count(), out.width);
    kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, prefix, out);
  });
  check_launch("gated_activation");
}

void backward(const Activated& job, const ActivatedGradients& grads, void* stream) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel = job.activation == Activation::kSilu
                            ? activation::backward<T, Activation::kSilu>
                            : activation::backward<T, Activation::kGeluTanh>;
    const unsigned blocks = RowStrip<T>::blocks(job.rows.count(), job.x.width);
    kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, grads);
  });
  check_launch("gated_activation_backward");
}

}  // namespace samebits::cuda
