// A rotation and a table gradient with their arguments checked, and the functions that run them.
#pragma once

#include "rows.h"

namespace samebits {

struct Style {
  bool conj;         // Rotate the other way.
  bool interleaved;  // Pair channels 2i and 2i + 1, instead of i and i + pairs.
  bool wide;         // The tables have a column for each rotated channel, not for each pair.
  bool once;         // Round the sums alone, not the products.
  bool backward;     // Apply the transpose, to a gradient.
};

// The first row of a tensor: where it starts, and the stride between its channels.
struct Channels {
  void* data;
  int64_t step;

  template <typename T>
  SAMEBITS_INLINE T* at(int64_t row_offset, int64_t channel) const {
    return static_cast<T*>(data) + row_offset + channel * step;
  }

  template <typename T, int N>
  bool is_packed() const {
    return step == 1 && reinterpret_cast<uintptr_t>(data) % (sizeof(T) * N) == 0;
  }
};

// One tensor to rotate. x1 and x2 are the halves of its rotated channels, and `rest` more channels
// follow x2 and pass through. Interleaved pairs and a rest need the halves to be of one tensor.
struct Rotated {
  enum Operand { kX1, kX2, kCos, kSin, kOut1, kOut2, kOperands };

  Rows<kOperands> rows;
  Channels operands[kOperands];
  int64_t rest;
};

// The tables have the wider of the two dtypes. If those differ, it is float32.
struct Rotation {
  ScalarType x_dtype, out_dtype;
  Style style;
  int64_t pairs;
  Rotated tensors[2];  // q and k
};

// What one of q and k adds to the tables' gradients. Table row r is read by the rows that start at
// kept[r] + shared[0], kept[r] + shared[1], ...
struct Terms {
  enum Operand { kX, kGrad, kOperands };

  Rows<kOperands> kept, shared;
  Channels operands[kOperands];
};

// The results are contiguous. They and the incoming gradients have the tables' dtype.
struct TableGradient {
  ScalarType x_dtype, table_dtype;
  Style style;
  int64_t pairs;
  Terms tensors[2];
  void *cos_grad, *sin_grad;
};

// Calls `f` with values of two types: equal ones, or a half type and float.
template <typename F>
void dispatch_widening(ScalarType narrow, ScalarType wide, F&& f) {
  const auto from_half = [&](auto half) { narrow == wide ? f(half, half) : f(half, float{}); };
  if (narrow == ScalarType::BFloat16) return from_half(BFloat16{});
  if (narrow == ScalarType::Half) return from_half(Half{});
  narrow == ScalarType::Float ? f(float{}, float{}) : f(double{}, double{});
}

namespace cpu {
void run(const Rotation& rotation);
void run(const TableGradient& gradient);
}  // namespace cpu

// `stream` is a cudaStream_t.
namespace cuda {
void run(const Rotation& rotation, void* stream);
void run(const TableGradient& gradient, void* stream);
}  // namespace cuda

}  // namespace samebits
