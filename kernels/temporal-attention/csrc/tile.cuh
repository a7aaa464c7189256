// Rows of a head in shared memory, in the layout of TMA's 128-byte swizzle.
//
// A row is cut into panels of 128 bytes, and each panel of all the rows is contiguous. Within one,
// the 16-byte chunk c of row r is at c ^ (r % 8), so eight rows' chunks fall in different banks.
#pragma once

#include "fragments.cuh"

namespace samebits {

constexpr int kPanelBytes = 128;
constexpr int kChunkBytes = 16;

template <typename T, int kRows>
struct alignas(8 * kPanelBytes) Tile {
  static constexpr int kPanels = kHeadSize * sizeof(T) / kPanelBytes;
  char bytes[kPanels][kRows][kPanelBytes];

  SAMEBITS_DEVICE uint32_t address(int row, int chunk) const {
    return shared_address(this) + (chunk / 8 * kRows + row) * kPanelBytes +
           (chunk % 8 ^ row % 8) * kChunkBytes;
  }
};

template <typename Storage>
SAMEBITS_DEVICE Storage& dynamic_shared() {
  extern __shared__ __align__(1024) char dynamic_bytes[];
  return *reinterpret_cast<Storage*>(dynamic_bytes);
}

}  // namespace samebits
