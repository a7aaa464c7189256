// A warp's 16 rows of a matrix, in registers. wgmma and mma.sync lay them out alike, so all that is
// done between the matrix products is written once for both.
//
// Lane l holds parts of two rows, l / 4 and l / 4 + 8. The four lanes of a quad share those rows.
#pragma once

#include "grid.cuh"

#define SAMEBITS_DEVICE __device__ __forceinline__

namespace samebits {

constexpr int kWarpRows = 16;
constexpr int kStepBytes = 32;  // Of each row, in one tensor-core instruction.

// The steps in a row of a head.
template <typename T>
constexpr int kHeadSteps = kHeadSize * sizeof(T) / kStepBytes;

SAMEBITS_DEVICE int own_row(int first_row, int which) {
  return first_row + lane_id() / 4 + 8 * which;
}

SAMEBITS_DEVICE int own_column() { return lane_id() % 4 * 2; }

SAMEBITS_DEVICE float quad_sum(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

SAMEBITS_DEVICE float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

// One instruction. Volatile, so that it stays between the waits that it is meant to fill.
SAMEBITS_DEVICE float power_of_two(float x) {
  asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

SAMEBITS_DEVICE uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

template <typename T>
SAMEBITS_DEVICE uint32_t narrow(float low, float high) {
  Pack<float, 2> pair;
  pair.at[0] = low, pair.at[1] = high;
  return same_bits<uint32_t>(convert<T>(pair));
}

// A product's left operand. In each step a lane has bytes 4 (l % 4) to 4 (l % 4) + 3 of both its
// rows, and then the same of the step's second half.
template <int kSteps>
struct Operand {
  uint32_t at[kSteps][4];

  static SAMEBITS_DEVICE int which_row(int word) { return word % 2; }
  static SAMEBITS_DEVICE int byte(int step, int word) {
    return step * kStepBytes + word / 2 * 16 + lane_id() % 4 * 4;
  }

  // Calls f(which row, byte in the row, step, word) for each word.
  template <typename F>
  static SAMEBITS_DEVICE void for_each(F&& f) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) f(which_row(i % 4), byte(i / 4, i % 4), i / 4, i % 4);
  }

  SAMEBITS_DEVICE void load(const Rows& from, int first_row) {
    const char* rows[] = {from[own_row(first_row, 0)], from[own_row(first_row, 1)]};
    for_each([&](int r, int byte, int step, int word) {
      at[step][word] = __ldg(reinterpret_cast<const uint32_t*>(rows[r] + byte));
    });
  }
};

// A product's result. Of each eight columns, a lane has 2 (l % 4) and the next, in both its rows.
template <int kColumns, typename Element = float>
struct Accumulator {
  static constexpr int kSize = kColumns / 2;
  Element at[kSize];

  // Calls f(element, which row, columns past own_column(), index) for each element.
  template <typename F>
  SAMEBITS_DEVICE void for_each(F&& f) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) f(at[i], i / 2 % 2, i / 4 * 8 + i % 2, i);
  }

  SAMEBITS_DEVICE Accumulator<kColumns> as_floats() const {
    Accumulator<kColumns> floats;
#pragma unroll
    for (int i = 0; i < kSize; ++i) floats.at[i] = at[i];
    return floats;
  }

  // Rounded to T, for the next product. No value changes lanes.
  template <typename T>
  SAMEBITS_DEVICE Operand<kColumns / 16> as_operand() const {
    Operand<kColumns / 16> operand;
#pragma unroll
    for (int i = 0; i < kSize / 2; ++i) {
      operand.at[i / 4][i % 4] = narrow<T>(at[2 * i], at[2 * i + 1]);
    }
    return operand;
  }

  // Each row times its factor, rounded to T. Rows past the end are left out.
  template <typename T>
  SAMEBITS_DEVICE void store(const Rows& to, int first_row, const float (&factors)[2]) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (own_row(first_row, r) >= to.length) continue;
      uint32_t* words = reinterpret_cast<uint32_t*>(to[own_row(first_row, r)]) + lane_id() % 4;
#pragma unroll
      for (int i = 2 * r; i < kSize; i += 4) {
        words[i - 2 * r] = narrow<T>(at[i] * factors[r], at[i + 1] * factors[r]);
      }
    }
  }
};

}  // namespace samebits
