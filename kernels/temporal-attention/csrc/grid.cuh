// How the kernels share out heads and rows, and how they are launched.
#pragma once

#include "attention.h"
#include "vendor/warp.cuh"

namespace samebits {

// One head of a tensor. A row past the end reads as the last one.
struct Rows {
  char* data;
  int64_t stride;
  int length;

  __device__ __forceinline__ char* operator[](int row) const {
    return data + min(row, length - 1) * stride;
  }
};

// A thread block's task: one of the `per_head` parts of a head. A head's parts are neighbours in
// the grid, so its keys and values stay in L2 while they run. Only grid.x goes past 65,535.
struct Place {
  int64_t flat;  // batch * heads + head
  int batch, head, part, length;

  __device__ __forceinline__ Place(const Shape& shape, unsigned per_head)
      : flat(blockIdx.x / per_head),
        batch(blockIdx.x / per_head / shape.heads),
        head(blockIdx.x / per_head % shape.heads),
        part(blockIdx.x % per_head),
        length(shape.length) {}

  __device__ __forceinline__ Rows in(const Heads& x) const {
    return {x.data + batch * x.batch_stride + head * x.head_stride, x.row_stride, length};
  }
};

// The number of parts of `size` that hold `count`.
SAMEBITS_INLINE constexpr int parts(int count, int size) { return (count + size - 1) / size; }

// Calls `f` with a value of the half type that `dtype` names.
template <typename F>
void dispatch_half(Dtype dtype, F&& f) {
  dtype == Dtype::kBFloat16 ? f(BFloat16{}) : f(Half{});
}

struct Launch {
  const char* name;
  int64_t blocks;
  int threads, shared_bytes;
  void* stream;

  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, const Arguments&... arguments) const {
    if (blocks > INT_MAX) throw BadArgument("the tensors are too large for one launch");
    if (shared_bytes) {
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    }
    kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments...);
    check_launch(name);
  }
};

}  // namespace samebits
