// Picks each kernel's types, and launches.
#include "kernels.cuh"

namespace samebits::portable {

void run(const Forward& job, void* stream) {
  const Launch launch{"attention", job.shape.all_heads() * job.shape.blocks(), kThreads, 0, stream};
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    launch(job.kind == Kind::kInt8 ? forward<T, int8_t> : forward<T, T>, job);
  });
}

void run(const Backward& job, void* stream) {
  const int64_t blocks = job.shape.all_heads() * job.shape.blocks();
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    Launch{"attention_backward", blocks, kThreads, 0, stream}(query_pass<T>, job);
    Launch{"attention_backward", blocks, kThreads, sizeof(KeyPassShared<T>), stream}(key_pass<T>,
                                                                                     job);
  });
}

}  // namespace samebits::portable
