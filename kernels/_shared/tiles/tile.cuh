// A matrix in shared memory, in the layout of TMA's 128-byte swizzle.
//
// A row is cut into panels of 128 bytes, and each panel of all the rows is contiguous. Within one,
// the 16-byte chunk c of row r is at c ^ (r % 8), so eight rows' chunks fall in different banks.
#pragma once

#include "fragments.cuh"

namespace samebits {

constexpr int kPanelBytes = 128;
constexpr int kChunkBytes = 16;

SAMEBITS_DEVICE uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

template <typename Storage>
SAMEBITS_DEVICE Storage& dynamic_shared() {
  extern __shared__ __align__(1024) char dynamic_bytes[];
  return *reinterpret_cast<Storage*>(dynamic_bytes);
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

template <typename T, int kRows, int kColumns>
struct alignas(8 * kPanelBytes) Tile {
  static_assert(kRows % kWarpRows == 0 && kColumns * sizeof(T) % kPanelBytes == 0);
  static constexpr int kPanels = kColumns * sizeof(T) / kPanelBytes;
  static constexpr int kSteps = kStepsIn<T, kColumns>;
  char bytes[kPanels][kRows][kPanelBytes];

  SAMEBITS_DEVICE uint32_t address(int row, int chunk) const {
    return shared_address(this) + (chunk / 8 * kRows + row) * kPanelBytes +
           (chunk % 8 ^ row % 8) * kChunkBytes;
  }

  // What a lane gives to move one step of the 16 rows from `row` on.
  SAMEBITS_DEVICE uint32_t step_address(int row, int step) const {
    return address(lane_id() % 16, 2 * step + lane_id() / 16) + row * kPanelBytes;
  }

  SAMEBITS_DEVICE Operand<1> step(int row, int s) const {
    Operand<1> loaded;
    load_matrices<false>(loaded.at[0], step_address(row, s));
    return loaded;
  }

  SAMEBITS_DEVICE void load(Operand<kSteps>& to, int row) const {
#pragma unroll
    for (int s = 0; s < kSteps; ++s) load_matrices<false>(to.at[s], step_address(row, s));
  }

  // From Hopper on.
  SAMEBITS_DEVICE void store_step(const uint32_t (&from)[4], int row, int s) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     step_address(row, s)),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  }

  SAMEBITS_DEVICE void store(const Operand<kSteps>& from, int row) {
#pragma unroll
    for (int s = 0; s < kSteps; ++s) store_step(from.at[s], row, s);
  }
};

}  // namespace samebits
