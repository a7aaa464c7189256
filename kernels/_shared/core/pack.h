// A few neighbouring elements as one value: moving them, converting them, and arithmetic on them.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include <cstring>
#include <type_traits>

#include "scalar.h"
#ifndef __CUDA_ARCH__
#include "half_vectors.h"
#endif

namespace samebits {

// The GPU works on two 16-bit elements in one instruction.
template <typename T, int N>
constexpr bool kInTwos = (std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>) && N % 2 == 0;

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  // The words make nvcc keep two 16-bit elements in one register. Otherwise it takes a pack apart
  // as soon as it is loaded, and the wait for that load holds up the next one.
  union {
    std::conditional_t<kInTwos<T, N>, uint32_t, T> words[kInTwos<T, N> ? N / 2 : N];
    T at[N];
  };
};

// The most elements that a GPU thread can move at once.
template <typename T>
constexpr int kPackSize = 16 / sizeof(T);

#ifdef __CUDACC__
// The bits of a pack, as the type that one load or store moves.
template <typename T, int N>
using Word = std::conditional_t<
    sizeof(T) * N == 16, uint4,
    std::conditional_t<sizeof(T) * N == 8, uint2,
                       std::conditional_t<sizeof(T) * N == 4, uint32_t, uint16_t>>>;
#endif

// On the GPU the address must be aligned to the pack.
template <int N, typename T>
SAMEBITS_INLINE Pack<T, N> load(const T* from) {
#ifdef __CUDA_ARCH__
  const Word<T, N> word = *reinterpret_cast<const Word<T, N>*>(from);
  return same_bits<Pack<T, N>>(word);
#else
  Pack<T, N> pack;
  memcpy(pack.at, from, sizeof(pack));
  return pack;
#endif
}

template <typename T, int N>
SAMEBITS_INLINE void store(T* to, const Pack<T, N>& pack) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Word<T, N>*>(to) = same_bits<Word<T, N>>(pack);
#else
  memcpy(to, pack.at, sizeof(pack));
#endif
}

#ifdef __CUDA_ARCH__
template <typename T>
using Twin = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
#endif

// Widening is exact; narrowing rounds to nearest, ties to even.
template <typename To, typename From, int N>
SAMEBITS_INLINE Pack<To, N> convert(const Pack<From, N>& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<From, float> && kInTwos<To, N>) {
    Pack<To, N> to;
    for (int i = 0; i < N / 2; ++i) {
      const float low = from.at[2 * i], high = from.at[2 * i + 1];
      to.words[i] = std::is_same_v<To, Half>
                        ? same_bits<uint32_t>(__floats2half2_rn(low, high))
                        : same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
    }
    return to;
#endif
  } else {
    Pack<To, N> to;
    for (int i = 0; i < N; ++i) to.at[i] = static_cast<To>(from.at[i]);
    return to;
  }
}

// `op` takes two elements, and `twin_op` two of the GPU's twins.
template <typename T, int N, typename Op, typename TwinOp>
SAMEBITS_INLINE Pack<T, N> elementwise(const Pack<T, N>& a, const Pack<T, N>& b, Op op,
                                       [[maybe_unused]] TwinOp twin_op) {
  Pack<T, N> result;
#ifdef __CUDA_ARCH__
  if constexpr (kInTwos<T, N>) {
    for (int i = 0; i < N / 2; ++i) {
      const auto x = same_bits<Twin<T>>(a.words[i]), y = same_bits<Twin<T>>(b.words[i]);
      result.words[i] = same_bits<uint32_t>(twin_op(x, y));
    }
#else
  if constexpr (kInTwos<T, N> && N == 8) {
    using half_vectors::Bits;
    result =
        same_bits<Pack<T, N>>(half_vectors::apply(T{}, same_bits<Bits>(a), same_bits<Bits>(b), op));
#endif
  } else {
    for (int i = 0; i < N; ++i) result.at[i] = op(a.at[i], b.at[i]);
  }
  return result;
}

// Each operator rounds to T, as an eager op on tensors of T does. For a half type eager rounds to
// float first, which changes no sum or product of two such values. For float and double, compile
// with -fmad=false and -ffp-contract=off, or a product may be fused into a sum.
#define SAMEBITS_OPERATOR(OP, TWIN_OP)                                               \
  template <typename T, int N>                                                       \
  SAMEBITS_INLINE Pack<T, N> operator OP(const Pack<T, N>& a, const Pack<T, N>& b) { \
    return elementwise(                                                              \
        a, b, [](auto x, auto y) { return x OP y; },                                 \
        [](auto x, auto y) { return TWIN_OP(x, y); });                               \
  }
SAMEBITS_OPERATOR(+, __hadd2_rn)
SAMEBITS_OPERATOR(-, __hsub2_rn)
SAMEBITS_OPERATOR(*, __hmul2_rn)
#undef SAMEBITS_OPERATOR

}  // namespace samebits
