// Picks the forward's element type and tile, and launches. The backward has a file of its own, so
// that a first load compiles the two side by side.
#include "rotary_forward.cuh"

namespace samebits::cuda {

void forward(const Rotated& job, const Streams& streams, void* on) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    row_block::dispatch_groups<T>(streams.of[0].x.width, [&](auto groups) {
      using Tile = row_block::Tile<T, groups()>;
      const unsigned second = Tile::blocks(streams.of[1].rows);
      const dim3 grid(std::max(Tile::blocks(streams.of[0].rows), second), second ? 2 : 1);
      rotary::forward<T, groups()>
          <<<grid, rms_norm::kLanes, 0, static_cast<cudaStream_t>(on)>>>(job, streams);
    });
  });
  check_launch("norm_rotary");
}

}  // namespace samebits::cuda
