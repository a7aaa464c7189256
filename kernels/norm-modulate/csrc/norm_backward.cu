// Picks the backward's types and size, lays out its slots, and launches.
#include "norm_backward.cuh"

namespace samebits::cuda {

using row_block::kUsualThreads;

void backward(const ModulatedNorm& job, const NormGradients& grads, const Allocate& scratch,
              void* on) {
  const auto stream = static_cast<cudaStream_t>(on);
  const RowWindows windows = row_block::windows_for(job.rows, job.x.width);
  const unsigned threads = row_block::threads_for(job.x.width);
  dispatch(job.dtype, job.round_once, [&](auto element, auto arithmetic) {
    using T = decltype(element);
    using A = decltype(arithmetic);
    ColumnSums<T, A> sums(job.rows, windows, job.x.width, scratch);
    const norm::Slots slots{
        sums.slots_for(grads.shift_table, grads.shift),
        sums.slots_for(grads.scale_table, job.scale.per_row ? Batch{} : grads.scale),
        sums.slots_for(grads.weight), sums.slots_for(grads.bias)};
    const auto kernel = threads <= kUsualThreads ? norm::backward<T, A, kUsualThreads>
                                                 : norm::backward<T, A, row_block::kMaxThreads>;
    if (windows.slots) kernel<<<windows.slots, threads, 0, stream>>>(job, grads, windows, slots);
    sums.add_up(stream);
  });
  check_launch("norm_modulate_backward");
}

}  // namespace samebits::cuda
