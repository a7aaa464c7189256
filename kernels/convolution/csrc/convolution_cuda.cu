// Picks the tile for the number of output channels, describes the tensors to TMA, and launches.
#include <cudaTypedefs.h>

#include <algorithm>

#include "patches.cuh"
#include "weights.cuh"

namespace samebits::convolution {
namespace {

// A dense tensor, from its fastest axis. TMA rounds floats to TF32 as it does for cuDNN.
template <typename T, int kAxes>
CUtensorMap map_of(const void* data, const int (&shape)[kAxes], const cuuint32_t (&box)[kAxes]) {
  // Through the runtime, so that the library loads on a machine with no driver.
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    if (!function) throw std::runtime_error("this CUDA driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  cuuint64_t sizes[kAxes], strides[kAxes], bytes = sizeof(T);
  for (int axis = 0; axis < kAxes; ++axis) strides[axis] = bytes *= sizes[axis] = shape[axis];
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  CUtensorMap map;
  const CUresult result = encode(
      &map, sizeof(T) == 4 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
      kAxes, const_cast<void*>(data), sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      box[0] * sizeof(T) == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("convolution: TMA refuses a tensor, with " + std::to_string(result));
  }
  return map;
}

template <typename Block>
Plan plan_of(const Job& job) {
  using T = typename Block::Element;
  const auto patches_of = [](const Video& of) {
    return map_of<T>(of.data, {of.channels, of.width, of.height, of.frames, of.samples},
                     {Block::kChannels, kPatchWidth, Block::kPatchHeight, 1, 1});
  };
  Plan plan;
  plan.job = job;
  plan.x = patches_of(job.x);
  plan.before = job.before.frames ? patches_of(job.before) : plan.x;
  plan.weight = map_of<T>(job.weight, {job.x.channels, job.depth * kSide * kSide, job.out.channels},
                          {Block::kChannels, 1, Block::kSlice / kBlocks});
  plan.chunks = parts(job.x.channels, Block::kChannels);
  plan.slices = parts(job.out.channels, Block::kSlice);
  plan.across = parts(job.out.width, kTileWidth);
  plan.down = parts(job.out.height, Block::kTileHeight);
  const int64_t tiles =
      int64_t{job.out.samples} * job.out.frames * plan.down * plan.across * plan.slices;
  if (tiles * plan.chunks * job.depth > INT_MAX) {
    throw BadArgument("convolution: the tensors are too large for one launch");
  }
  plan.tiles = tiles;
  return plan;
}

template <typename Block>
void launch(const Job& job, void* stream) {
  static_assert(sizeof(Block) <= kMostSharedBytes);
  int device = 0, clusters = 0;
  cudaGetDevice(&device);
  cudaSetDevice(device);  // The driver's functions need a context, which a new thread lacks.
  const Plan plan = plan_of<Block>(job);
  cudaLaunchAttribute pair{cudaLaunchAttributeClusterDimension};
  pair.val.clusterDim = {kBlocks, 1, 1};
  cudaLaunchConfig_t config{
      dim3(kBlocks), dim3(kThreads), sizeof(Block), static_cast<cudaStream_t>(stream), &pair, 1};
  cudaFuncSetAttribute(convolve<Block>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Block));
  cudaOccupancyMaxActiveClusters(&clusters, convolve<Block>, &config);
  config.gridDim = dim3(kBlocks * std::min(plan.tiles, clusters));
  cudaLaunchKernelEx(&config, convolve<Block>, plan);
  check_launch("convolution");
}

// cuDNN takes chunks of 64 bytes only in half floats, for channels that do not fill its wide tiles.
template <typename T>
void launch_for_channels(const Job& job, void* stream) {
  const int channels = job.out.channels;
  const bool is_narrow = channels <= kNarrowest || channels % 8;
  if constexpr (sizeof(T) == 2) {
    if (job.chunk == 64 && is_narrow) return launch<Block<T, 4, kNarrowest, 64>>(job, stream);
    if (job.chunk == 64) return launch<Block<T, 4, 96, 64>>(job, stream);
  }
  if (is_narrow) return launch<Block<T, 4, kNarrowest, 128>>(job, stream);
  if (channels <= 48) return launch<Block<T, 4, 48, 128>>(job, stream);
  if (channels % 192 == 0) return launch<Block<T, 2, 192, 128>>(job, stream);
  if (channels % 128 == 0) return launch<Block<T, 2, 128, 128>>(job, stream);
  launch<Block<T, 4, 96, 128>>(job, stream);
}

}  // namespace
}  // namespace samebits::convolution

void samebits::cuda::arrange(const Arrangement& job, void* stream) {
  const unsigned blocks = job.outputs * ceil_div(job.channels, weights::kThreads);
  dispatch(job.dtype, [&](auto element) {
    weights::arrange<decltype(element)>
        <<<blocks, weights::kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job);
  });
  check_launch("convolution's weight");
}

void samebits::cuda::convolve(const Job& job, void* stream) {
  dispatch(job.dtype,
           [&](auto element) { convolution::launch_for_channels<decltype(element)>(job, stream); });
}
