// A gather with its arguments checked, and the functions that run it on each device.
#pragma once

#include "vendor/rows/row_index.h"

namespace samebits {

// shift, scale and gate, for attention and for the feed-forward.
constexpr int kAdaLnParts = 6;

// A table of `part_count` matrices side by side, each `width` columns wide, and one
// (index.positions, width) matrix per part. The forward reads the table and writes the parts. The
// backward reads the parts, of which any may be null, and writes the table. What is written is
// contiguous; what is read has any strides.
struct Gather {
  Dtype dtype;
  RowIndex index;
  int64_t width;
  int part_count;
  Matrix table;
  Matrix parts[kAdaLnParts];
};

// These take indices that are known to be in range.
namespace cpu {
void gather_forward(const Gather& gather);
void gather_backward(const Gather& gather);
}  // namespace cpu

// These check the indices on the device. `stream` is a cudaStream_t.
namespace cuda {
void gather_forward(const Gather& gather, void* stream);
int64_t gather_backward_scratch_bytes(const Gather& gather);
void gather_backward(const Gather& gather, void* scratch, void* stream);
}  // namespace cuda

}  // namespace samebits
