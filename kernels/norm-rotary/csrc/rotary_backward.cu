// Picks the backward's element type and size, lays out its slots, and launches.
#include "rotary_backward.cuh"

namespace samebits::cuda {

void backward(const Rotated& job, const Stream& stream, const RotatedGradients& grads,
              const Allocate& scratch, void* on) {
  const auto queue = static_cast<cudaStream_t>(on);
  const RowWindows windows = row_block::windows_for(stream.rows, stream.x.width);
  const unsigned threads = row_block::threads_for(stream.x.width);
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    ColumnSums<T> sums(stream.rows, windows, stream.x.width, scratch);
    const Batch slots = sums.slots_for(grads.weight);
    const auto kernel = threads <= row_block::kUsualThreads
                            ? rotary::backward<T, row_block::kUsualThreads>
                            : rotary::backward<T, row_block::kMaxThreads>;
    if (windows.slots) {
      kernel<<<windows.slots, threads, 0, queue>>>(job, stream, grads, windows, slots);
    }
    sums.add_up(queue);
  });
  check_launch("norm_rotary_backward");
}

}  // namespace samebits::cuda
