// Which table row each position of a sequence reads.
#pragma once

#include <torch/headeronly/macros/Macros.h>

#include "../core/scalar.h"

namespace samebits {

// An AdaLN table has a row per timestep and modality: video, text, audio.
constexpr int kModalities = 3;

// A strided vector of int32 or int64. The width is a branch that every thread takes alike, which
// costs less than compiling each kernel for each combination.
struct IndexVector {
  const void* data;
  int64_t stride;
  bool is_int64;

  SAMEBITS_INLINE int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i * stride]
                    : static_cast<const int32_t*>(data)[i * stride];
  }
};

// row(s) = indices[s], or with tags kModalities * indices[s] + tags[s].
struct RowIndex {
  static constexpr int kOutOfRange = -1;
  static constexpr int kMaxCount = 1 << 30;  // Of positions and of rows. Offsets are 64-bit.

  IndexVector indices;
  IndexVector tags;
  bool tagged;
  int positions;
  int rows;

  SAMEBITS_INLINE int tag_limit() const { return tagged ? kModalities : 1; }
  SAMEBITS_INLINE int index_limit() const { return tagged ? rows / kModalities : rows; }

  // Index and tag are checked apart: a tag of 3 would otherwise read the next timestep's row.
  SAMEBITS_INLINE int row(int64_t position) const {
    const int64_t index = indices[position];
    const int64_t tag = tagged ? tags[position] : 0;
    const bool in_range = 0 <= index && index < index_limit() && 0 <= tag && tag < tag_limit();
    return in_range ? static_cast<int>(index * tag_limit() + tag) : kOutOfRange;
  }
};

#ifdef __CUDACC__
// Stops the kernel, as torch's own indexing does, before a bad index can be used.
__device__ __forceinline__ int checked_row(const RowIndex& index, int64_t position) {
  const int row = index.row(position);
  CUDA_KERNEL_ASSERT(row != RowIndex::kOutOfRange && "index or tag out of range");
  return row;
}
#endif

}  // namespace samebits
