// Element types and matrices of them, for host and device code alike.
#pragma once

#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#ifdef __CUDACC__
#define SAMEBITS_INLINE __host__ __device__ __forceinline__
#else
#define SAMEBITS_INLINE inline __attribute__((always_inline))
#endif

// For a loop in code that both devices run. The CPU's compiler decides for itself.
#ifdef __CUDA_ARCH__
#define SAMEBITS_PRAGMA(TEXT) _Pragma(#TEXT)
#define SAMEBITS_UNROLL(TIMES) SAMEBITS_PRAGMA(unroll TIMES)
#else
#define SAMEBITS_UNROLL(TIMES)
#endif

namespace samebits {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;
using torch::headeronly::ScalarType;

// torch 2.15 and later hand std::invalid_argument to Python as RuntimeError. So the message carries
// a mark, by which _call.py raises ValueError on every torch.
struct BadArgument : std::invalid_argument {
  explicit BadArgument(const std::string& why) : std::invalid_argument("bad argument: " + why) {}
};

enum class Dtype { kBFloat16, kFloat16, kFloat32 };

// Calls `f` with a value of the C++ type that `dtype` names.
template <typename F>
void dispatch(Dtype dtype, F&& f) {
  switch (dtype) {
    case Dtype::kBFloat16:
      return f(BFloat16{});
    case Dtype::kFloat16:
      return f(Half{});
    case Dtype::kFloat32:
      return f(float{});
  }
}

SAMEBITS_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename To, typename From>
SAMEBITS_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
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
