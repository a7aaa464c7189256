// How the kernels share out heads and rows, and how they are launched.
#pragma once

#include "../tiles/fragments.cuh"
#include "job.h"

namespace samebits {

// A task: one of the parts of a head. Only grid.x is used, the one axis that goes past 65,535.
struct Place {
  int64_t flat;  // batch * heads + head
  int batch, head, part;

  SAMEBITS_DEVICE Place(const Shape& shape, unsigned flat, int part)
      : flat(flat), batch(flat / shape.heads), head(flat % shape.heads), part(part) {}

  // A head's parts are neighbours, so its keys and values stay in L2 while they run.
  static SAMEBITS_DEVICE Place of(const Shape& shape, unsigned per_head,
                                  unsigned task = blockIdx.x) {
    return {shape, task / per_head, static_cast<int>(task % per_head)};
  }

  SAMEBITS_DEVICE Rows in(const Heads& x, int rows) const {
    return {x.data + batch * x.batch_stride + head * x.head_stride, x.row_stride, rows};
  }
};

// Calls `f` with a value of the half type that `dtype` names.
template <typename F>
void dispatch_half(Dtype dtype, F&& f) {
  dtype == Dtype::kBFloat16 ? f(BFloat16{}) : f(Half{});
}

inline void require_launchable(int64_t tasks) {
  if (tasks > INT_MAX) throw BadArgument("the tensors are too large for one launch");
}

struct Launch {
  const char* name;
  int64_t blocks;
  int threads, shared_bytes;
  void* stream;
  unsigned cluster = 1;

  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, const Arguments&... arguments) const {
    require_launchable(blocks);
    if (shared_bytes) {
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    }
    cudaLaunchAttribute clustered{cudaLaunchAttributeClusterDimension};
    clustered.val.clusterDim = {cluster, 1, 1};
    const cudaLaunchConfig_t config{dim3(blocks),
                                    dim3(threads),
                                    static_cast<size_t>(shared_bytes),
                                    static_cast<cudaStream_t>(stream),
                                    &clustered,
                                    cluster > 1};
    cudaLaunchKernelEx(&config, kernel, arguments...);
    check_launch(name);
  }
};

inline int current_device_has(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

}  // namespace samebits
