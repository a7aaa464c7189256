// Element types and small fixed-size vectors of them, for host and device code alike.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cstdint>

#ifdef __CUDACC__
#define SAMEBITS_INLINE __host__ __device__ __forceinline__
#else
#define SAMEBITS_INLINE inline
#endif

namespace samebits {

enum class Dtype { kBFloat16, kFloat16, kFloat32 };

// Calls `f` with a value of the C++ type that `dtype` names.
template <typename F>
void dispatch(Dtype dtype, F&& f) {
  switch (dtype) {
    case Dtype::kBFloat16:
      return f(torch::headeronly::BFloat16{});
    case Dtype::kFloat16:
      return f(torch::headeronly::Half{});
    case Dtype::kFloat32:
      return f(float{});
  }
}

SAMEBITS_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// N neighbouring elements, aligned so that a GPU thread moves them 16 bytes at a time.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// Widening is exact; narrowing rounds to nearest, ties to even.
template <typename To, typename From, int N>
SAMEBITS_INLINE Pack<To, N> convert(const Pack<From, N>& from) {
  Pack<To, N> to;
  for (int i = 0; i < N; ++i) to.at[i] = static_cast<To>(from.at[i]);
  return to;
}

template <int N>
SAMEBITS_INLINE Pack<float, N> operator+(const Pack<float, N>& a, const Pack<float, N>& b) {
  Pack<float, N> sum;
  for (int i = 0; i < N; ++i) sum.at[i] = a.at[i] + b.at[i];
  return sum;
}

// A strided matrix whose shape and element type are kept elsewhere. Strides count elements.
struct Matrix {
  void* data;
  int64_t row_stride;
  int64_t column_stride;

  template <typename T>
  SAMEBITS_INLINE T* at(int64_t row, int64_t column) const {
    return static_cast<T*>(data) + row * row_stride + column * column_stride;
  }
};

}  // namespace samebits
