// Picks the forward's types and tile, and launches. The backward has a file of its own, so that a
// first load compiles the two side by side.
#include "norm_forward.cuh"

namespace samebits::cuda {

void forward(const ModulatedNorm& job, const Batch& out, void* stream) {
  const float per_column = static_cast<float>(job.rows.count()) / (job.rows.count() * out.width);
  dispatch(job.dtype, job.round_once, [&](auto element, auto arithmetic) {
    using T = decltype(element);
    row_block::dispatch_groups<T>(out.width, [&](auto groups) {
      using Tile = row_block::Tile<T, groups()>;
      const int staged = job.norm == Norm::kDiffusersRms ? Tile::kRows * out.width * sizeof(T) : 0;
      norm::forward<T, decltype(arithmetic), groups()>
          <<<Tile::blocks(job.rows), rms_norm::kLanes, staged, static_cast<cudaStream_t>(stream)>>>(
              job, out, per_column);
    });
  });
  check_launch("norm_modulate");
}

}  // namespace samebits::cuda
