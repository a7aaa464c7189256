// The rows of several tensors that are walked together, whatever their ranks and strides.
#pragma once

#include <algorithm>
#include <climits>

#include "vendor/core/scalar.h"

namespace samebits {

// Divides numbers under 2^31 with a multiplication and a shift (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t value, multiplier, shift;

  static Divisor of(uint32_t value) {
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < value) ++shift;
    const uint64_t multiplier = (((uint64_t{1} << shift) - value) << 32) / value + 1;
    return {value, static_cast<uint32_t>(multiplier), shift};
  }

  SAMEBITS_INLINE uint32_t quotient(uint32_t n) const {
    return (static_cast<uint32_t>(uint64_t{n} * multiplier >> 32) + n) >> shift;
  }
};

template <int kTensors>
class Rows {
 public:
  static constexpr int kMaxAxes = 8;

  // One number for each tensor, counted in elements.
  struct Offsets {
    int64_t of[kTensors];
  };

  // Adds an axis around those so far. It merges with the last if every tensor's strides allow.
  void wrap(int64_t size, const Offsets& strides) {
    if (size == 0) count_ = 0;
    if (count_ == 0 || size == 1) return;
    if (size > INT_MAX / count_) throw BadArgument("rotary: there are 2^31 rows or more");
    count_ *= size;
    if (axes_ > 0 && continues(axis_[axes_ - 1], strides)) {
      axis_[axes_ - 1].size = Divisor::of(axis_[axes_ - 1].size.value * size);
    } else if (axes_ < kMaxAxes) {
      axis_[axes_++] = {Divisor::of(size), strides};
    } else {
      throw BadArgument("rotary: more than 8 leading axes have unrelated strides; reshape");
    }
  }

  SAMEBITS_INLINE uint32_t count() const { return count_; }

  SAMEBITS_INLINE Offsets operator[](uint32_t row) const {
    Offsets offsets{};
    SAMEBITS_UNROLL(1)
    for (int a = 0; a < axes_; ++a) {
      const uint32_t outer = axis_[a].size.quotient(row);
      const uint32_t index = row - outer * axis_[a].size.value;
      for (int t = 0; t < kTensors; ++t) offsets.of[t] += index * axis_[a].strides.of[t];
      row = outer;
    }
    return offsets;
  }

  bool strides_divide_by(int n) const {
    return std::all_of(axis_, axis_ + axes_, [n](const Axis& axis) {
      const int64_t* strides = axis.strides.of;
      return std::all_of(strides, strides + kTensors, [n](int64_t s) { return s % n == 0; });
    });
  }

 private:
  struct Axis {
    Divisor size;
    Offsets strides;
  };

  static bool continues(const Axis& inner, const Offsets& strides) {
    for (int t = 0; t < kTensors; ++t) {
      if (strides.of[t] != inner.strides.of[t] * inner.size.value) return false;
    }
    return true;
  }

  uint32_t count_ = 1;
  int axes_ = 0;
  Axis axis_[kMaxAxes];  // The innermost comes first.
};

}  // namespace samebits
