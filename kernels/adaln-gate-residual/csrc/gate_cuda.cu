// Picks each kernel's element type and access width, lays out the scratch, and launches.
#include "gate.cuh"

namespace samebits::cuda {

using gate::kThreads;
using gate::kWarps;

void forward(const Gated& gated, const Batch& residual, const Batch& out, void* stream) {
  dispatch(gated.dtype, [&](auto element) {
    using T = decltype(element);
    const int runs = ceil_div(gated.index.positions, gate::kRun);
    const unsigned blocks = Strip<kPackSize<T>, kWarps>::blocks(gated.batches * runs, out.width);
    const auto launch = [&](auto packed) {
      gate::forward<T, packed()>
          <<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(gated, residual, out, runs);
    };
    dispatch_packed<T, kPackSize<T>>(launch, residual, gated.y, gated.gate, out);
  });
  check_launch("gate_residual");
}

void backward(const Gated& gated, const GatedGradients& grads, const Allocate& allocate, void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const int64_t width = gated.y.width;
  Windows windows(gated.index, gated.batches, gate::kWindows);
  char* scratch = windows.sort(allocate, windows.slots() * width * wide_bytes(gated.dtype), stream);

  dispatch(gated.dtype, [&](auto element) {
    using T = decltype(element);
    const unsigned blocks = Strip<kPackSize<T>, kWarps>::blocks(windows.count, width);
    const auto launch = [&](auto packed) {
      gate::backward<T, packed()>
          <<<blocks, kThreads, 0, stream>>>(gated, grads, windows, slots_at(scratch, width));
    };
    if (blocks) dispatch_packed<T, kPackSize<T>>(launch, grads.out, gated.y, gated.gate, grads.y);
    fold_all<T>(stream, windows.by_row(scratch, grads.gate));
  });
}

}  // namespace samebits::cuda
