// Picks each kernel's element type and width of access, and launches.
#include <algorithm>
#include <initializer_list>

#include "moments.cuh"
#include "squares.cuh"

namespace samebits::cuda {
namespace {

bool are_aligned(std::initializer_list<const void*> addresses) {
  return std::all_of(addresses.begin(), addresses.end(),
                     [](const void* each) { return reinterpret_cast<uintptr_t>(each) % 16 == 0; });
}

unsigned grid_of(int64_t blocks) {
  if (blocks > INT_MAX) throw BadArgument("the tensors are too large for one launch");
  return blocks;
}

// Calls `launch` with an element, the side of a square as a constant, and the number of blocks.
template <typename F>
void in_squares(Dtype dtype, const Extent& extent, bool aligned, F&& launch) {
  dispatch(dtype, [&](auto element) {
    using T = decltype(element);
    const auto with = [&](auto side) {
      launch(element, side, grid_of(squares::Corner<T, decltype(side)::value>::blocks(extent)));
    };
    if (aligned && extent.channels % kPackSize<T> == 0 && extent.pixels % kPackSize<T> == 0) {
      with(std::integral_constant<int, kPackSize<T>>{});
    } else {
      with(std::integral_constant<int, 1>{});
    }
  });
}

}  // namespace

void find_affines(const Norm& job, float* scratch, Affine* affines, void* stream) {
  using namespace moments;
  const auto on = static_cast<cudaStream_t>(stream);
  const int64_t groups = job.extent.samples * job.groups;
  const int64_t size = job.extent.channels / job.groups * job.extent.pixels;
  Moments* of_warps = reinterpret_cast<Moments*>(scratch);
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    const bool in_packs = are_aligned({job.x}) && size % kPackSize<T> == 0;
    const int64_t steps = in_packs ? std::min(size / kChains, Reciprocal::kMaxCount) : 0;
    const int stages = steps / Stage<T>::kSteps, bytes = kStages * sizeof(Stage<T>);
    cudaFuncSetAttribute(run_chains<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    run_chains<<<grid_of(groups * (kChains / kThreads)), kThreads, stages ? bytes : 0, on>>>(
        static_cast<const T*>(job.x), size, stages, of_warps);
    finish<T><<<groups, kWarp, 0, on>>>(job, of_warps, affines);
  });
  check_launch("group_norm's moments");
}

void normalize(const Norm& job, const Affine* affines, bool silu, Maps out, void* stream) {
  const Maps x{const_cast<void*>(job.x), false};
  in_squares(job.dtype, job.extent, are_aligned({x.data, out.data}),
             [&](auto element, auto side, unsigned blocks) {
               squares::normalize<decltype(element), decltype(side)::value>
                   <<<blocks, squares::kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
                       job.extent, x, affines, silu, out);
             });
  check_launch("group_norm");
}

void add(const Sum& job, int64_t width, Maps out, void* stream) {
  const bool aligned =
      are_aligned({job.x.data, job.residual.data, job.bias, job.residual_bias, out.data});
  in_squares(job.dtype, job.extent, aligned, [&](auto element, auto side, unsigned blocks) {
    squares::add<decltype(element), decltype(side)::value>
        <<<blocks, squares::kThreads, 0, static_cast<cudaStream_t>(stream)>>>(job, width, out);
  });
  check_launch("add_bias");
}

}  // namespace samebits::cuda
