// r(silu(x)) of a pack, with the bytes of eager PyTorch's x / (1 + expf(-x)).
//
// That takes over twenty instructions, which would bound the norms. Hopper's approximate power and
// reciprocal round to the same bfloat16 for each of the 65,536 inputs, as group-norm's spec shows.
#pragma once

#include "../rows/formulas.cuh"

namespace samebits {

// Applies `f` to each element as a float, and rounds.
template <typename T, int N, typename F>
__device__ __forceinline__ Pack<T, N> mapped(const Pack<T, N>& pack, F f) {
  auto values = convert<float>(pack);
#pragma unroll
  for (int i = 0; i < N; ++i) values.at[i] = f(values.at[i]);
  return convert<T>(values);
}

__device__ __forceinline__ float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <typename T, int N>
__device__ __forceinline__ Pack<T, N> silu_of(const Pack<T, N>& pack) {
  return mapped(pack, [](float x) {
#if __CUDA_ARCH__ == 900
    if constexpr (std::is_same_v<T, BFloat16>) {
      float power = x * float(-M_LOG2E);
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
      // In quarters, or the reciprocal would underflow near -88.
      return x * 0.25f * rough_reciprocal(fmaf(power, 0.25f, 0.25f));
    }
#endif
    return formula::silu(x);
  });
}

}  // namespace samebits
