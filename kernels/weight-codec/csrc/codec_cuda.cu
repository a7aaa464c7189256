// The launches. A weight is encoded once, so there a thread for each tile is fast enough.
#include "decode.cuh"
#include "encode.h"

namespace samebits::cuda {
namespace {

constexpr int kEncodingThreads = 64;

template <typename Pass>
__global__ void __launch_bounds__(kEncodingThreads) run_pass(const __grid_constant__ Pass pass) {
  const int64_t tile = int64_t{blockIdx.x} * kEncodingThreads + threadIdx.x;
  if (tile < pass.encoding.layout.tiles()) pass(tile);
}

}  // namespace

template <typename Pass>
void for_each_tile(const Pass& pass, void* stream) {
  const unsigned blocks = ceil_div(pass.encoding.layout.tiles(), kEncodingThreads);
  run_pass<<<blocks, kEncodingThreads, 0, static_cast<cudaStream_t>(stream)>>>(pass);
  check_launch("encode");
}

template void for_each_tile(const Measure&, void*);
template void for_each_tile(const Write&, void*);

void decode(const Decoding& job, void* stream) {
  const unsigned blocks = ceil_div(job.layout.tiles(), kDecodingWarps);
  const auto kernel = job.layout.is_half ? decode_tiles<true> : decode_tiles<false>;
  kernel<<<blocks, kDecodingWarps * kWarp, 0, static_cast<cudaStream_t>(stream)>>>(job);
  check_launch("decode");
}

}  // namespace samebits::cuda
