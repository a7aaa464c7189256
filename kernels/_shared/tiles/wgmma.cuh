// Hopper's asynchronous matrix products. A warpgroup of four warps takes 64 rows.
//
// Each function here issues one whole product as one group. Its operands and its result belong to
// the tensor cores until await() has seen that group finish.
#pragma once

#include "tile.cuh"

namespace samebits::hopper {

#define SAMEBITS_EIGHT(C, I)                                                                  \
  C(d.at[I]), C(d.at[I + 1]), C(d.at[I + 2]), C(d.at[I + 3]), C(d.at[I + 4]), C(d.at[I + 5]), \
      C(d.at[I + 6]), C(d.at[I + 7])
#define SAMEBITS_RESULTS_64(C, I)                                            \
  SAMEBITS_EIGHT(C, I), SAMEBITS_EIGHT(C, I + 8), SAMEBITS_EIGHT(C, I + 16), \
      SAMEBITS_EIGHT(C, I + 24)
#define SAMEBITS_RESULTS_128(C, I) SAMEBITS_RESULTS_64(C, I), SAMEBITS_RESULTS_64(C, I + 32)
#define SAMEBITS_RESULTS_192(C, I) SAMEBITS_RESULTS_128(C, I), SAMEBITS_RESULTS_64(C, I + 64)
#define SAMEBITS_NAMES_64                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, " \
  "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SAMEBITS_NAMES_128                                                           \
  SAMEBITS_NAMES_64                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SAMEBITS_NAMES_192                                                           \
  SAMEBITS_NAMES_128                                                                 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"

// A step that does not accumulate has its results as plain outputs, so they are dead before it.
#define SAMEBITS_WGMMA(N, TYPES, KIND, OPERANDS, ...)                                 \
  if constexpr (kAccumulate) {                                                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" SAMEBITS_NAMES_##N \
                 "}, " OPERANDS                                                       \
                 : SAMEBITS_RESULTS_##N("+" KIND, 0)                                  \
                 : __VA_ARGS__);                                                      \
  } else {                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" SAMEBITS_NAMES_##N \
                 "}, " OPERANDS                                                       \
                 : SAMEBITS_RESULTS_##N("=" KIND, 0)                                  \
                 : __VA_ARGS__);                                                      \
  }
#define SAMEBITS_WGMMA_HALF(N, ...)                          \
  if constexpr (std::is_same_v<T, BFloat16>) {               \
    SAMEBITS_WGMMA(N, "k16.f32.bf16.bf16", "f", __VA_ARGS__) \
  } else {                                                   \
    SAMEBITS_WGMMA(N, "k16.f32.f16.f16", "f", __VA_ARGS__)   \
  }
#define SAMEBITS_REST "l"(b), "n"(int{kAccumulate}), "n"(int{kDown})
#define SAMEBITS_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), SAMEBITS_REST

// One instruction. It sums along the rows of the tile `b`, or with kDown, down its columns. T is
// the type of both, except that a tile of 8 bits is always signed.
template <typename T, bool kAccumulate, bool kDown, int N>
SAMEBITS_DEVICE void wgmma(Accumulator<N, Sum<T>>& d, const uint32_t (&a)[4], uint64_t b) {
  static_assert(N == 64 || N == 128);
  static_assert(sizeof(T) == 2 || (N == 128 && !kDown));
  if constexpr (std::is_same_v<T, int8_t>) {
    SAMEBITS_WGMMA(128, "k32.s32.s8.s8", "r", "{%64, %65, %66, %67}, %68, %69;", SAMEBITS_INPUTS)
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    SAMEBITS_WGMMA(128, "k32.s32.u8.s8", "r", "{%64, %65, %66, %67}, %68, %69;", SAMEBITS_INPUTS)
  } else if constexpr (N == 128) {
    SAMEBITS_WGMMA_HALF(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;", SAMEBITS_INPUTS)
  } else {
    SAMEBITS_WGMMA_HALF(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", SAMEBITS_INPUTS)
  }
}

// The same with `a` in shared memory too. It is read in the same direction as `b`.
template <typename T, bool kAccumulate, bool kDown, int N>
SAMEBITS_DEVICE void wgmma(Accumulator<N>& d, uint64_t a, uint64_t b) {
  static_assert(N == 64 || N == 128 || N == 192);
  if constexpr (N == 192) {
    SAMEBITS_WGMMA_HALF(192, "%96, %97, %98, 1, 1, %99, %99;", "l"(a), SAMEBITS_REST)
  } else if constexpr (N == 128) {
    SAMEBITS_WGMMA_HALF(128, "%64, %65, %66, 1, 1, %67, %67;", "l"(a), SAMEBITS_REST)
  } else {
    SAMEBITS_WGMMA_HALF(64, "%32, %33, %34, 1, 1, %35, %35;", "l"(a), SAMEBITS_REST)
  }
}

#undef SAMEBITS_EIGHT
#undef SAMEBITS_RESULTS_64
#undef SAMEBITS_RESULTS_128
#undef SAMEBITS_RESULTS_192
#undef SAMEBITS_NAMES_64
#undef SAMEBITS_NAMES_128
#undef SAMEBITS_NAMES_192
#undef SAMEBITS_WGMMA
#undef SAMEBITS_WGMMA_HALF
#undef SAMEBITS_REST
#undef SAMEBITS_INPUTS

// wgmma's descriptor of a tile from one of its rows on, where a multiple of eight begins.
template <typename T, int kRows, int kColumns>
class Descriptor {
 public:
  SAMEBITS_DEVICE explicit Descriptor(const Tile<T, kRows, kColumns>& tile, int row = 0)
      : low_((shared_address(&tile) % kWindow + row * kPanelBytes) / 16 +
             (kPanelStride / 16 << 16)) {}

  // Moved on by some steps along the rows, or down the columns.
  SAMEBITS_DEVICE uint64_t along(int steps) const {
    constexpr int kPerPanel = kPanelBytes / kStepBytes;
    return moved(steps / kPerPanel * kPanelStride + steps % kPerPanel * kStepBytes);
  }
  SAMEBITS_DEVICE uint64_t down(int steps) const { return moved(steps * 16 * kPanelBytes); }

 private:
  static constexpr uint32_t kWindow = 1 << 18;  // Above it is the rank in a cluster.
  static constexpr uint32_t kPanelStride = kRows * kPanelBytes;
  static constexpr uint64_t kSwizzle128 = 1 << 30, kEightRows = 8 * kPanelBytes / 16;

  SAMEBITS_DEVICE uint64_t moved(uint32_t bytes) const {
    return (kSwizzle128 | kEightRows) << 32 | (low_ + bytes / 16);
  }

  uint32_t low_;
};

// Keeps the compiler from moving any use of these registers across this point.
template <int N, typename Element>
SAMEBITS_DEVICE void pin(Accumulator<N, Element>& d) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    if constexpr (std::is_same_v<Element, float>) {
      asm volatile("" : "+f"(d.at[i]));
    } else {
      asm volatile("" : "+r"(d.at[i]));
    }
  }
}

template <int kSteps>
SAMEBITS_DEVICE void pin(Operand<kSteps>& a) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) asm volatile("" : "+r"(a.at[i / 4][i % 4]));
}

SAMEBITS_DEVICE void begin_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SAMEBITS_DEVICE void end_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most the last kPending groups are running. The others wrote `results`.
template <int kPending, typename... Results>
SAMEBITS_DEVICE void await(Results&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(results), ...);
}

// d = a @ b[row:row + N].T
template <typename T, int N, int kRows, int kColumns>
SAMEBITS_DEVICE void dot_rows(Accumulator<N, Sum<T>>& d, const Operand<kStepsIn<T, kColumns>>& a,
                              const Tile<T, kRows, kColumns>& b, int row = 0) {
  const Descriptor right(b, row);
  begin_group();
  wgmma<T, false, false>(d, a.at[0], right.along(0));
#pragma unroll
  for (int s = 1; s < b.kSteps; ++s) wgmma<T, true, false>(d, a.at[s], right.along(s));
  end_group();
}

// d = a[row:row + 64] @ b.T
template <typename T, int N, int kRows, int kColumns>
SAMEBITS_DEVICE void dot_rows(Accumulator<N>& d, const Tile<T, kRows, kColumns>& a, int row,
                              const Tile<T, N, kColumns>& b) {
  const Descriptor left(a, row);
  const Descriptor right(b);
  begin_group();
  wgmma<T, false, false>(d, left.along(0), right.along(0));
#pragma unroll
  for (int s = 1; s < b.kSteps; ++s) wgmma<T, true, false>(d, left.along(s), right.along(s));
  end_group();
}

// d = a.T @ b
template <typename T, int N, int kRows>
SAMEBITS_DEVICE void dot_columns(Accumulator<N>& d, const Tile<T, kRows, 64>& a,
                                 const Tile<T, kRows, N>& b) {
  const Descriptor left(a);
  const Descriptor right(b);
  begin_group();
  wgmma<T, false, true>(d, left.down(0), right.down(0));
#pragma unroll
  for (int s = 1; s < kRows / 16; ++s) wgmma<T, true, true>(d, left.down(s), right.down(s));
  end_group();
}

// d += a @ b[row:row + 16 * kSteps]
template <typename T, int N, int kSteps, int kRows>
SAMEBITS_DEVICE void add_product(Accumulator<N>& d, Operand<kSteps>& a, const Tile<T, kRows, N>& b,
                                 int row = 0) {
  const Descriptor right(b, row);
  pin(d);
  pin(a);
  begin_group();
#pragma unroll
  for (int s = 0; s < kSteps; ++s) wgmma<T, true, true>(d, a.at[s], right.down(s));
  end_group();
}

// d += a @ b.T, where `a` is unsigned. Tensor cores cannot go down the columns of an 8-bit tile.
template <int N, int kSteps>
SAMEBITS_DEVICE void add_product(Accumulator<N, int>& d, Operand<kSteps>& a,
                                 const Tile<int8_t, N, kSteps * kStepBytes>& b, int) {
  const Descriptor right(b);
  pin(d);
  pin(a);
  begin_group();
#pragma unroll
  for (int s = 0; s < kSteps; ++s) wgmma<uint8_t, true, false>(d, a.at[s], right.along(s));
  end_group();
}

}  // namespace samebits::hopper
