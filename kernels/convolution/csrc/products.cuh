// The tensor cores' products of pixels and taps, both in shared memory. They take float as TF32.
#pragma once

#include "vendor/tiles/wgmma.cuh"

namespace samebits::convolution {

// wgmma's descriptor of rows of kChunk bytes in TMA's swizzle, of which each eight follow each
// other and the next eight lie kPitch rows on. The swizzle goes by the address, so any row may be
// first.
template <int kChunk, int kPitch>
SAMEBITS_DEVICE uint64_t describe(uint32_t address) {
  static_assert(kChunk == 64 || kChunk == 128);
  constexpr uint32_t kWindow = 1 << 18;  // Above it is the rank in a cluster.
  constexpr uint64_t kSwizzle = kChunk == 128 ? 1 : 2;
  return kSwizzle << 62 | uint64_t{kPitch * kChunk / 16} << 32 | address % kWindow / 16;
}

#define SAMEBITS_SUMS_16(I)                                                                  \
  "+f"(d.at[I]), "+f"(d.at[I + 1]), "+f"(d.at[I + 2]), "+f"(d.at[I + 3]), "+f"(d.at[I + 4]), \
      "+f"(d.at[I + 5]), "+f"(d.at[I + 6]), "+f"(d.at[I + 7])
#define SAMEBITS_SUMS_32(I) SAMEBITS_SUMS_16(I), SAMEBITS_SUMS_16(I + 8)
#define SAMEBITS_SUMS_48(I) SAMEBITS_SUMS_32(I), SAMEBITS_SUMS_16(I + 16)
#define SAMEBITS_SUMS_96(I) SAMEBITS_SUMS_48(I), SAMEBITS_SUMS_48(I + 24)
#define SAMEBITS_SUMS_128(I) SAMEBITS_SUMS_96(I), SAMEBITS_SUMS_32(I + 48)
#define SAMEBITS_SUMS_192(I) SAMEBITS_SUMS_96(I), SAMEBITS_SUMS_96(I + 48)
#define SAMEBITS_LIST_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define SAMEBITS_LIST_48 \
  SAMEBITS_LIST_16       \
  ", %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25"
#define SAMEBITS_LIST_96                                         \
  SAMEBITS_LIST_48                                               \
  ", %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37" \
  ", %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define SAMEBITS_LIST_128 \
  SAMEBITS_LIST_96        \
  ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define SAMEBITS_LIST_192                                                                   \
  SAMEBITS_LIST_128                                                                         \
  ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
  "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
// The descriptors count as results, so that they have the same numbers at every width.
#define SAMEBITS_PRODUCT_IN(N, TYPES, REST)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" SAMEBITS_LIST_##N \
               "}, %0, %1, 1, 1, 1" REST ";"                                       \
               : "+l"(pixels), "+l"(taps), SAMEBITS_SUMS_##N(0))
#define SAMEBITS_PRODUCT(N)                                                          \
  template <typename T>                                                              \
  SAMEBITS_DEVICE void add_step(Accumulator<N>& d, uint64_t pixels, uint64_t taps) { \
    if constexpr (std::is_same_v<T, float>) {                                        \
      SAMEBITS_PRODUCT_IN(N, "k8.f32.tf32.tf32", "");                                \
    } else if constexpr (std::is_same_v<T, BFloat16>) {                              \
      SAMEBITS_PRODUCT_IN(N, "k16.f32.bf16.bf16", ", 0, 0");                         \
    } else {                                                                         \
      SAMEBITS_PRODUCT_IN(N, "k16.f32.f16.f16", ", 0, 0");                           \
    }                                                                                \
  }

// d += pixels @ taps.T, over kStepBytes of each row.
SAMEBITS_PRODUCT(16)
SAMEBITS_PRODUCT(48)
SAMEBITS_PRODUCT(96)
SAMEBITS_PRODUCT(128)
SAMEBITS_PRODUCT(192)

}  // namespace samebits::convolution
