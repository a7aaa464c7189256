// Copies and matrix products for every GPU from Ampere on. A thread block is four warps.
#pragma once

#include "../tile.cuh"

namespace samebits::portable {

constexpr int kThreads = kBlock / kWarpRows * kWarp;

template <typename T>
using Block = Tile<T, kBlock>;

// Starts a copy of 16 bytes, or of zeros.
SAMEBITS_DEVICE void copy_chunk(uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
               "n"(kChunkBytes), "r"(present ? kChunkBytes : 0)
               : "memory");
}

// Starts a copy of the rows from `first` on. Those past the end arrive as zeros.
template <typename T>
SAMEBITS_DEVICE void copy_block(Block<T>& to, const Rows& from, int first) {
  constexpr int kChunks = kHeadSize * sizeof(T) / kChunkBytes, kAtOnce = kThreads / kChunks;
  const int chunk = threadIdx.x % kChunks;
#pragma unroll
  for (int i = 0; i < kBlock; i += kAtOnce) {
    const int row = i + threadIdx.x / kChunks;
    copy_chunk(to.address(row, chunk), from[first + row] + chunk * kChunkBytes,
               first + row < from.length);
  }
}

// After this every copy has arrived, and every warp is done with what it read before.
SAMEBITS_DEVICE void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// Four 8 x 8 matrices of 16-bit elements. Each eight lanes give the rows of one.
template <bool kTransposed>
SAMEBITS_DEVICE void load_matrices(uint32_t (&to)[4], uint32_t address) {
#define SAMEBITS_LDMATRIX(HOW)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
               : "r"(address)                                                            \
               : "memory")
  if constexpr (kTransposed) {
    SAMEBITS_LDMATRIX(".trans");
  } else {
    SAMEBITS_LDMATRIX("");
  }
#undef SAMEBITS_LDMATRIX
}

// Adds one step's product to 16 columns, whose eight elements begin at `d`.
template <typename T, typename Element>
SAMEBITS_DEVICE void step(Element* d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#define SAMEBITS_MMA(SHAPE_AND_TYPES, KIND)                                        \
  asm("mma.sync.aligned." SHAPE_AND_TYPES                                          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
      : KIND(d[4 * i]), KIND(d[4 * i + 1]), KIND(d[4 * i + 2]), KIND(d[4 * i + 3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * i]), "r"(b[2 * i + 1]))
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if constexpr (std::is_same_v<T, int8_t>) {
      SAMEBITS_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      SAMEBITS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else {
      SAMEBITS_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    }
  }
#undef SAMEBITS_MMA
}

template <typename T, typename Element>
SAMEBITS_DEVICE void dot_step(Accumulator<kBlock, Element>& d, const uint32_t (&a)[4],
                              const Block<T>& b, int s) {
  const int lane = lane_id();
#pragma unroll
  for (int row = 0; row < kBlock; row += 16) {
    uint32_t right[4];
    load_matrices<false>(
        right, b.address(lane / 16 * 8 + lane % 8, 2 * s + lane / 8 % 2) + row * kPanelBytes);
    step<T>(d.at + row / 2, a, right);
  }
}

// a @ b.T
template <typename T>
SAMEBITS_DEVICE auto dot_rows(const Operand<kHeadSteps<T>>& a, const Block<T>& b) {
  Accumulator<kBlock, std::conditional_t<std::is_same_v<T, int8_t>, int, float>> d{};
#pragma unroll
  for (int s = 0; s < kHeadSteps<T>; ++s) dot_step(d, a.at[s], b, s);
  return d;
}

// a[row:row + 16] @ b.T
template <typename T>
SAMEBITS_DEVICE Accumulator<kBlock> dot_rows(const Block<T>& a, int row, const Block<T>& b) {
  Accumulator<kBlock> d{};
#pragma unroll
  for (int s = 0; s < kHeadSteps<T>; ++s) {
    uint32_t left[4];
    load_matrices<false>(left,
                         a.address(lane_id() % 16, 2 * s + lane_id() / 16) + row * kPanelBytes);
    dot_step(d, left, b, s);
  }
  return d;
}

// d += a @ b
template <typename T>
SAMEBITS_DEVICE void add_rows(Accumulator<kHeadSize>& d, const Operand<kBlock / 16>& a,
                              const Block<T>& b) {
#pragma unroll
  for (int s = 0; s < kBlock / 16; ++s) {
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 16) {
      uint32_t right[4];
      load_matrices<true>(
          right, b.address(lane_id() % 16, column / 8 + lane_id() / 16) + 16 * s * kPanelBytes);
      step<T>(d.at + column / 2, a.at[s], right);
    }
  }
}

}  // namespace samebits::portable
