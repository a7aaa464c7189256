// The online softmax of a warp's 16 queries, in base 2. For each tile of keys:
//
//   new_max = max(row_max, the tile's logits),  correction = 2^(row_max - new_max)
//   p = 2^(logit - new_max),  row_sum = fma(row_sum, correction, sum(p))
//   out = out * correction + r(p) @ v
//
// and at the end, out * (1 / row_sum). r() rounds to T for the tensor cores; all else is fp32. Each
// lane sums its own p in the order of the columns, and the quad adds up last. The powers and the
// reciprocal are the hardware's approximations. These are the orders of cuDNN's kernel. A row's
// state never meets another's, so its bytes follow from its own head's values alone.
#pragma once

#include <cfloat>
#include <cmath>

#include "grid.cuh"

namespace samebits {

// One instruction. Volatile, so that it stays between the waits that it is meant to fill.
SAMEBITS_DEVICE float power_of_two(float x) {
  asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Two maps from the elements of a lane's two rows to their logits. Neither may fall as an element
// grows, since the largest logit is taken from the largest element.

// scale * element + offset. The subtraction of the maximum joins the same FMA.
struct Affine {
  float scale[2], offset[2];

  SAMEBITS_DEVICE float logit(int r, float x) const { return fmaf(x, scale[r], offset[r]); }
  SAMEBITS_DEVICE float logit_less(int r, float x, float row_max) const {
    return fmaf(x, scale[r], offset[r] - row_max);
  }
};

// scale * element, rounded before the subtraction as in cuDNN. That costs an instruction more.
struct RoundedScale {
  float scale;

  SAMEBITS_DEVICE float logit(int, float x) const { return __fmul_rn(x, scale); }
  SAMEBITS_DEVICE float logit_less(int r, float x, float row_max) const {
    return logit(r, x) - row_max;
  }
};

// Sets the columns from `stop` on to -inf, in a tile whose columns begin at `first`.
template <int N>
SAMEBITS_DEVICE void hide_columns(Accumulator<N>& tile, int first, int stop) {
  const int own_stop = stop - first - own_column();
  tile.for_each([&](float& x, int, int column, int) {
    if (column >= own_stop) x = -INFINITY;
  });
}

// A tile's maximum is an integer maximum wherever it is not negative, and from Hopper on one
// instruction takes that of three.
template <int N, typename Map>
SAMEBITS_DEVICE void tile_max(float (&largest)[2], const Accumulator<N>& tile, const Map& map,
                              const float (&row_max)[2]) {
#if __CUDA_ARCH__ >= 900
  const auto bits = [&](int i) { return __float_as_int(tile.at[i]); };
  bool holds = true;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    int chains[] = {max(bits(2 * r), bits(2 * r + 1)), max(bits(2 * r + 4), bits(2 * r + 5))};
#pragma unroll
    for (int i = 2 * r + 8; i < tile.kSize; i += 4) {
      chains[i / 4 % 2] = __vimax3_s32(chains[i / 4 % 2], bits(i), bits(i + 1));
    }
    const int most = quad_max(max(chains[0], chains[1]));
    largest[r] = __int_as_float(most);
    holds &= most >= 0 || row_max[r] >= map.logit(r, 0);  // Or no element can be a new maximum.
  }
  if (__builtin_expect(__all_sync(kAllLanes, holds), true)) return;
#endif
  float chains[] = {tile.at[0], tile.at[1], tile.at[2], tile.at[3]};  // Two for each row.
#pragma unroll
  for (int i = 4; i < tile.kSize; ++i) chains[i % 4] = fmaxf(chains[i % 4], tile.at[i]);
#pragma unroll
  for (int r = 0; r < 2; ++r) largest[r] = quad_max(fmaxf(chains[2 * r], chains[2 * r + 1]));
}

// Integer scores are converted later, beside the exponentials, where that costs no time. A hidden
// one is INT_MIN, and the maximum stays far above that.
template <int N, typename Map>
SAMEBITS_DEVICE void tile_max(float (&largest)[2], const Accumulator<N, int>& tile, const Map&,
                              const float (&)[2]) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    int chains[] = {INT_MIN / 2, INT_MIN / 2, INT_MIN / 2, INT_MIN / 2};
#pragma unroll
    for (int i = 2 * r; i < tile.kSize; i += 4) {
      chains[i / 4 % 4] = __vimax3_s32(chains[i / 4 % 4], tile.at[i], tile.at[i + 1]);
    }
    largest[r] = quad_max(max(__vimax3_s32(chains[0], chains[1], chains[2]), chains[3]));
  }
}

// After the first few tiles a new maximum is rare, and a product with 1 changes no bytes.
template <int N>
SAMEBITS_DEVICE void rescale_rows(Accumulator<N>& out, const float (&correction)[2]) {
  if (__any_sync(kAllLanes, correction[0] != 1 || correction[1] != 1)) {
    out.scale_rows(correction[0], correction[1]);
  }
}

// For each tile call update_max(), and then both rescale() and exponentiate(). What that returns
// goes through operand() into the product with v.
template <typename T, int kHeadSize>
struct OnlineSoftmax {
  Accumulator<kHeadSize> out{};
  float row_max[2] = {-FLT_MAX, -FLT_MAX};  // Finite, so that a hidden tile makes no NaN.
  float row_sum[2] = {0, 0};                // Of this lane's columns.
  float correction[2];

  template <int N, typename Score, typename Map>
  SAMEBITS_DEVICE void update_max(const Accumulator<N, Score>& tile, const Map& map) {
    float largest[2];
    tile_max(largest, tile, map, row_max);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float new_max = fmaxf(row_max[r], map.logit(r, largest[r]));
      correction[r] = power_of_two(row_max[r] - new_max);
      row_max[r] = new_max;
    }
  }

  SAMEBITS_DEVICE void rescale() { rescale_rows(out, correction); }

  template <int N, typename Score, typename Map>
  SAMEBITS_DEVICE Accumulator<N> exponentiate(const Accumulator<N, Score>& tile, const Map& map) {
    Accumulator<N> p;
    float sums[2] = {};
    p.for_each([&](float& x, int r, int column, int i) {
      x = power_of_two(map.logit_less(r, tile.at[i], row_max[r]));
      sums[r] = column ? sums[r] + x : x;
    });
    for (int r = 0; r < 2; ++r) row_sum[r] = fmaf(row_sum[r], correction[r], sums[r]);
    return p;
  }

  template <int N>
  static SAMEBITS_DEVICE auto operand(const Accumulator<N>& p) {
    return p.template rounded<T>();
  }

  // Returns the output, and writes the log-sum-exp if it is wanted. A row that saw no key is zeros.
  template <typename Op>
  SAMEBITS_DEVICE auto finish(const Op& job, const Place& place, int first_row) {
    float factors[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float sum = quad_sum(row_sum[r]);
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(factors[r]) : "f"(sum == 0 ? 1 : sum));
      const int row = own_row(first_row, r);
      if (job.lse && row < job.shape.queries && lane_id() % 4 == 0) {
        job.lse[place.flat * job.shape.queries + row] =
            sum == 0 ? -INFINITY : (row_max[r] + __log2f(sum)) * float{M_LN2};
      }
    }
    if constexpr (Op::kFlushesOutput) {
      out.for_each([&](float& x, int r, int, int) {
        asm("mul.rn.ftz.f32 %0, %0, %1;" : "+f"(x) : "f"(factors[r]));
      });
    } else {
      out.scale_rows(factors[0], factors[1]);
    }
    return out.template rounded<T>();
  }
};

}  // namespace samebits
