// A warp's 16 rows of a matrix, in registers. wgmma and mma.sync lay them out alike, so all that is
// done between the matrix products is written once for both.
//
// Lane l holds parts of two rows, l / 4 and l / 4 + 8. The four lanes of a quad share those rows.
#pragma once

#include "../core/warp.cuh"

#define SAMEBITS_DEVICE __device__ __forceinline__

namespace samebits {

constexpr int kWarpRows = 16;
constexpr int kStepBytes = 32;  // Of each row, in one tensor-core instruction.

// The instructions that a product takes along rows of kColumns.
template <typename T, int kColumns>
constexpr int kStepsIn = kColumns * sizeof(T) / kStepBytes;

// The number of parts of `size` that hold `count`.
SAMEBITS_INLINE constexpr int parts(int count, int size) { return (count + size - 1) / size; }

// A matrix in global memory, whose rows are contiguous. A row past the end reads as the last one.
struct Rows {
  char* data;
  int64_t stride;
  int count;

  SAMEBITS_DEVICE char* operator[](int row) const { return data + min(row, count - 1) * stride; }
};

SAMEBITS_DEVICE int own_row(int first_row, int which) {
  return first_row + lane_id() / 4 + 8 * which;
}

SAMEBITS_DEVICE int own_column() { return lane_id() % 4 * 2; }

// Shows the compiler that the warp agrees on a value.
SAMEBITS_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

template <typename Value>
SAMEBITS_DEVICE Value quad_sum(Value value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

template <typename Value>
SAMEBITS_DEVICE Value quad_max(Value value) {
  value = max(value, __shfl_xor_sync(kAllLanes, value, 1));
  return max(value, __shfl_xor_sync(kAllLanes, value, 2));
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

  SAMEBITS_DEVICE Operand<1> step(int s) const { return {at[s][0], at[s][1], at[s][2], at[s][3]}; }

  // Calls f(word, which row, byte in the row) for each word.
  template <typename F>
  SAMEBITS_DEVICE void for_each(F&& f) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      f(at[i / 4][i % 4], i % 2, i / 2 * (kStepBytes / 2) + lane_id() % 4 * 4);
    }
  }

  SAMEBITS_DEVICE void load(const Rows& from, int first_row) {
    const char* rows[] = {from[own_row(first_row, 0)], from[own_row(first_row, 1)]};
    for_each([&](uint32_t& word, int r, int byte) {
      word = __ldg(reinterpret_cast<const uint32_t*>(rows[r] + byte));
    });
  }

  // Rows past the end are left out.
  SAMEBITS_DEVICE void store(const Rows& to, int first_row) {
    char* rows[] = {to[own_row(first_row, 0)], to[own_row(first_row, 1)]};
    for_each([&](uint32_t word, int r, int byte) {
      if (own_row(first_row, r) < to.count) *reinterpret_cast<uint32_t*>(rows[r] + byte) = word;
    });
  }
};

// A product's result. Of each eight columns, a lane has 2 (l % 4) and the next, in both its rows.
template <int kColumns, typename Element = float>
struct Accumulator {
  static_assert(kColumns % 16 == 0);
  static constexpr int kSize = kColumns / 2;
  Element at[kSize];

  // Calls f(element, which row, columns past own_column(), index) for each element.
  template <typename F>
  SAMEBITS_DEVICE void for_each(F&& f) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) f(at[i], i / 2 % 2, i / 4 * 8 + i % 2, i);
  }

  SAMEBITS_DEVICE Accumulator& scale_rows(float upper, float lower) {
    for_each([&](float& x, int r, int, int) { x *= r ? lower : upper; });
    return *this;
  }

  // Rounded to T, for the next product or for a store. No value changes lanes.
  template <typename T>
  SAMEBITS_DEVICE Operand<kColumns / 16> rounded() const {
    Operand<kColumns / 16> operand;
#pragma unroll
    for (int i = 0; i < kSize / 2; ++i) {
      operand.at[i / 4][i % 4] = narrow<T>(at[2 * i], at[2 * i + 1]);
    }
    return operand;
  }
};

// What the tensor cores add products of T in.
template <typename T>
using Sum = std::conditional_t<sizeof(T) == 1, int, float>;

}  // namespace samebits
