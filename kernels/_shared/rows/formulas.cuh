// The elementwise formulas of the row ops, with the bytes of eager PyTorch's CUDA kernels.
//
// Each takes and returns values in registers, and knows nothing of threads or memory, so any kernel
// can end in one. r() rounds to T, as each operator on a Pack of T does. Compile with -fmad=false:
// each FMA here is written out.
#pragma once

#include "batch.h"

namespace samebits::formula {

constexpr double kGeluBeta = 0.7978845608028654;  // sqrt(2 / pi)
constexpr double kGeluKappa = 0.044715;

__device__ __forceinline__ float silu(float x) { return x / (1 + expf(-x)); }

__device__ __forceinline__ float gelu_tanh(float x) {
  const float inner = float(kGeluBeta) * fmaf(x * x * x, float(kGeluKappa), x);
  return 0.5f * x * (1 + tanhf(inner));
}

// r(r(activated) * value)
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> gated(const Pack<float, N>& activated,
                                            const Pack<T, N>& value) {
  return convert<T>(activated) * value;
}

// r(residual + r(gate * y))
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> gate_residual(const Pack<T, N>& residual,
                                                    const Pack<T, N>& gate, const Pack<T, N>& y) {
  return residual + gate * y;
}

// r(weight * scaled), where scaled = rstd * x. It is the last step of torch's RMSNorm.
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> weighted(const Pack<float, N>& weight,
                                               const Pack<float, N>& scaled) {
  return convert<T>(weight * scaled);
}

// r(normed * r(one + scale)), to which a modulation then adds its shift. For a factor of `scale`
// alone, `one` is -0.
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> scaled(const Pack<T, N>& normed, const Pack<T, N>& one,
                                             const Pack<T, N>& scale) {
  return normed * (one + scale);
}

// r(r(own * cos) + r(partner * sin)), where the sine has the sign that the channel needs.
template <typename T, int N>
__device__ __forceinline__ Pack<T, N> rotated(const Pack<T, N>& own, const Pack<T, N>& cos,
                                              const Pack<T, N>& partner, const Pack<T, N>& sin) {
  return own * cos + partner * sin;
}

}  // namespace samebits::formula
