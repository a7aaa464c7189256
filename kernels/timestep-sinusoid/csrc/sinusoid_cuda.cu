// Picks the pack size, and launches.
#include <algorithm>

#include "sinusoid.cuh"

namespace samebits::cuda {
namespace {

using sinusoid::kThreads;
using sinusoid::kWarps;

float reciprocal(const Sinusoid& s) { return static_cast<float>(1 / s.divisor); }

template <int N>
void launch_embed(const Sinusoid& s, cudaStream_t stream) {
  const int64_t width = std::max<int64_t>(s.half, 1);  // A lone column of zeros takes a warp too.
  const int64_t runs = ceil_div(s.timesteps.count, sinusoid::kRun);
  const unsigned blocks = Strip<N, kWarps>::blocks(runs, width);
  sinusoid::embed<N><<<blocks, kThreads, 0, stream>>>(s, reciprocal(s), width);
  check_launch("timestep_sinusoid");
}

}  // namespace

void embed(const Sinusoid& s, void* stream) {
  const bool packed = is_packed<float>(s.embedding, s.half);
  (packed ? launch_embed<kPackSize<float>> : launch_embed<1>)(s, static_cast<cudaStream_t>(stream));
}

void embed_backward(const Sinusoid& s, float* timesteps_grad, void* stream) {
  const unsigned blocks = Strip<1, kWarps>::blocks(s.timesteps.count, kWarp);
  sinusoid::embed_backward<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      s, reciprocal(s), timesteps_grad);
  check_launch("timestep_sinusoid_backward");
}

}  // namespace samebits::cuda
