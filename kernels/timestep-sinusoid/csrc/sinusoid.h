// An embedding with its arguments checked, and the functions that run it on each device.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

// A strided vector of any real dtype, read as `timesteps.float()` would convert it.
struct Timesteps {
  const void* data;
  int64_t count;
  int64_t stride;
  ScalarType dtype;

  // Calls `f` with a value of the C++ type of `dtype`. Returns false if there is none.
  template <typename F>
  static SAMEBITS_INLINE bool dispatch(ScalarType dtype, F&& f) {
    switch (dtype) {
        // clang-format off
      case ScalarType::Float: return f(float{}), true;
      case ScalarType::Double: return f(double{}), true;
      case ScalarType::Half: return f(Half{}), true;
      case ScalarType::BFloat16: return f(BFloat16{}), true;
      case ScalarType::Long: return f(int64_t{}), true;
      case ScalarType::Int: return f(int32_t{}), true;
      case ScalarType::Short: return f(int16_t{}), true;
      case ScalarType::Char: return f(int8_t{}), true;
      case ScalarType::Byte: return f(uint8_t{}), true;
      case ScalarType::Bool: return f(bool{}), true;
      default: return false;
        // clang-format on
    }
  }

  SAMEBITS_INLINE float operator[](int64_t row) const {
    float value = 0;
    dispatch(dtype, [&](auto element) {
      value = static_cast<float>(static_cast<const decltype(element)*>(data)[row * stride]);
    });
    return value;
  }
};

// The forward writes `embedding`, which is contiguous. The backward reads its gradient from there,
// with any strides.
struct Sinusoid {
  Timesteps timesteps;
  Matrix embedding;
  int64_t half;        // The number of frequencies.
  int64_t sin_column;  // 0 and half, in either order.
  int64_t cos_column;
  bool padded;       // An odd width ends in a column of zeros.
  float log_factor;  // -ln(max_period)
  double divisor;    // half - downscale_freq_shift
  float scale;
};

namespace cpu {
void embed(const Sinusoid& sinusoid);
void embed_backward(const Sinusoid& sinusoid, float* timesteps_grad);
}  // namespace cpu

// `stream` is a cudaStream_t.
namespace cuda {
void embed(const Sinusoid& sinusoid, void* stream);
void embed_backward(const Sinusoid& sinusoid, float* timesteps_grad, void* stream);
}  // namespace cuda

}  // namespace samebits
