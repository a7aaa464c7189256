// Arithmetic on eight 16-bit floats in the CPU's vector registers: each result is computed in float
// and rounded to nearest even. Compilers do not vectorise torch's own conversions.
#pragma once

#include "scalar.h"

namespace samebits::half_vectors {

using Bits = uint32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

// A NaN that comes of bfloat16 operands has no low bits, so rounding it needs no care.
template <typename Op>
inline __attribute__((always_inline)) Bits apply(BFloat16, Bits a, Bits b, Op op) {
  const auto upper_halves = [op](Bits x, Bits y) {
    const Bits bits = same_bits<Bits>(op(same_bits<Floats>(x), same_bits<Floats>(y)));
    return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
  };
  return upper_halves(a & 0xffff0000, b & 0xffff0000) | upper_halves(a << 16, b << 16) >> 16;
}

template <typename Op>
inline __attribute__((always_inline)) Bits apply(Half, Bits a, Bits b, Op op) {
#ifdef __x86_64__
  // In assembly, because the intrinsics would make the whole build need this extension.
  if (__builtin_cpu_supports("avx2")) {  // Every such processor has F16C.
    const auto lower_four = [op](Bits x, Bits y) {
      Floats wide_x, wide_y;
      asm volatile("vcvtph2ps %1, %0" : "=x"(wide_x) : "x"(x));
      asm volatile("vcvtph2ps %1, %0" : "=x"(wide_y) : "x"(y));
      asm volatile("vcvtps2ph $0, %1, %0" : "=x"(x) : "x"(op(wide_x, wide_y)));
      return x;
    };
    const Bits low = lower_four(a, b);
    const Bits high = lower_four(Bits{a[2], a[3], a[2], a[3]}, Bits{b[2], b[3], b[2], b[3]});
    return Bits{low[0], low[1], high[0], high[1]};
  }
#endif
  struct Halves {
    Half at[8];
  };
  Halves x = same_bits<Halves>(a), y = same_bits<Halves>(b);
  for (int i = 0; i < 8; ++i) x.at[i] = op(x.at[i], y.at[i]);
  return same_bits<Bits>(x);
}

}  // namespace samebits::half_vectors
