// Describes the tensors to TMA, picks each kernel's types, and launches.
#include <cudaTypedefs.h>

#include "backward.cuh"
#include "forward.cuh"

namespace samebits::hopper {
namespace {

// Through the runtime, so that the library loads on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  if (!function) throw std::runtime_error("this CUDA driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

// As bytes, in boxes of one panel of one block.
template <typename T>
CUtensorMap map_of(const Heads& x, const Shape& shape) {
  static const auto encode = find_encoder();
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t sizes[] = {kHeadSize * sizeof(T), wide(shape.length), wide(shape.heads),
                              wide(shape.batches)};
  const cuuint64_t strides[] = {wide(x.row_stride), wide(x.head_stride), wide(x.batch_stride)};
  const cuuint32_t box[] = {kPanelBytes, kBlock, 1, 1}, steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, x.data, sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result));
  }
  return map;
}

// The driver's functions need a context, which a new thread, such as autograd's, may not have yet.
void bind_context() {
  int device = 0;
  cudaGetDevice(&device);
  cudaSetDevice(device);
}

template <typename T, Kind kKind>
void launch_forward(const Forward& job, void* stream) {
  using Block = ForwardBlock<T, kKind>;
  const int64_t blocks = job.shape.all_heads() * blocks_per_head<Block::kCluster>(job.shape);
  Launch{"attention", blocks, kThreads, sizeof(typename Block::Shared), stream}(
      forward<T, kKind>, job, map_of<typename Block::Q>(job.k, job.shape),
      map_of<T>(job.v, job.shape));
}

template <typename Pass>
void launch_pass(const Backward& job, const BackwardMaps& maps, void* stream) {
  const int64_t blocks = job.shape.all_heads() * blocks_per_head<kBackwardCluster>(job.shape);
  Launch{"attention_backward", blocks, kThreads, sizeof(Pass), stream}(backward<Pass>, job, maps);
}

}  // namespace

bool is_current_device() {
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  return major == 9;
}

void run(const Forward& job, void* stream) {
  bind_context();
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    switch (job.kind) {
      case Kind::kExact:
        return launch_forward<T, Kind::kExact>(job, stream);
      case Kind::kInt8:
        return launch_forward<T, Kind::kInt8>(job, stream);
      case Kind::kSol:
        return launch_forward<T, Kind::kSol>(job, stream);
    }
  });
}

void run(const Backward& job, void* stream) {
  bind_context();
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto map = [&](const Heads& x) { return map_of<T>(x, job.shape); };
    const BackwardMaps maps{map(job.q), map(job.k), map(job.v), map(job.out_grad)};
    launch_pass<QueryPass<T>>(job, maps, stream);
    launch_pass<KeyPass<T>>(job, maps, stream);
  });
}

}  // namespace samebits::hopper
