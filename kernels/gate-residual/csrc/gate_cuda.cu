// Picks each kernel's types, and launches.
#include "gate.cuh"

namespace samebits::cuda {

using gate::kThreads;
using gate::RowStrip;

constexpr int kWindows = 512;  // Each costs a Wide row of traffic, out and back.

void forward(const Gated& job, const Batch& residual, const Batch& out, void* stream) {
  dispatch(job.dtype, job.round_once, [&](auto element, auto arithmetic) {
    using T = decltype(element);
    const unsigned blocks = RowStrip<T>::blocks(job.rows.count(), out.width);
    gate::forward<T, decltype(arithmetic)>
        <<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, residual, out);
  });
  check_launch("gate_residual");
}

void backward(const Gated& job, const GatedGradients& grads, const Allocate& scratch, void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const RowWindows windows(job.rows, kWindows);
  dispatch(job.dtype, job.round_once, [&](auto element, auto arithmetic) {
    using T = decltype(element);
    using A = decltype(arithmetic);
    ColumnSums<T, A> sums(job.rows, windows, grads.out.width, scratch);
    const Batch slots = sums.slots_for(grads.table, job.gate.per_row ? Batch{} : grads.gate);
    if (const unsigned blocks = RowStrip<T>::blocks(windows.slots, grads.out.width)) {
      gate::backward<T, A><<<blocks, kThreads, 0, stream>>>(job, grads, windows, slots);
    }
    sums.add_up(stream);
  });
  check_launch("gate_residual_backward");
}

}  // namespace samebits::cuda
