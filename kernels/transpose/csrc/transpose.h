// A transposing copy with its arguments checked, and the functions that run it.
#pragma once

#include "vendor/core/scalar.h"

namespace samebits {

constexpr int kTile = 64;  // Both devices copy squares of this side.

// x is (batch, rows, columns) with any strides, and out is (batch, columns, rows), contiguous.
struct Transposition {
  Dtype dtype;
  int64_t batch, rows, columns;
  Matrix x;
  int64_t sample_stride;
  void* out;

  template <typename T>
  SAMEBITS_INLINE const T* source(int64_t sample, int64_t row, int64_t column) const {
    return x.at<T>(row, column) + sample * sample_stride;
  }

  template <typename T>
  SAMEBITS_INLINE T* target(int64_t sample, int64_t row, int64_t column) const {
    return static_cast<T*>(out) + (sample * columns + column) * rows + row;
  }
};

namespace cpu {
void transpose(const Transposition& job);
}

namespace cuda {
void transpose(const Transposition& job, void* stream);  // `stream` is a cudaStream_t.
}

}  // namespace samebits
