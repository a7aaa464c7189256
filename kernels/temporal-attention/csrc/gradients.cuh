// The backward's state for a warp's 16 rows. With g the gradient of out:
//
//   p = 2^(logit - lse),  d = p * (g . v - g . out)
//   q.grad = scale * sum(r(d) * k),  k.grad = scale * sum(r(d) * q),  v.grad = sum(r(p) * g)
//
// r() rounds to T for the tensor cores; all else is fp32. One pass gives each warp queries and sums
// over the keys; a second gives it keys and sums over the queries. That computes p and d twice, for
// seven matrix products instead of five. In return every sum stays in one warp's registers, in one
// order. There are no atomics, and a thread block waits for no other but, on Hopper, the second of
// its cluster, which the hardware starts together with it.
#pragma once

#include "logits.cuh"

namespace samebits {

using Square = Accumulator<kBlock>;  // A warp's rows against one block.

template <typename T>
class QueryGradient {
 public:
  Operand<kHeadSteps<T>> q, out_grad;
  Accumulator<kHeadSize> q_grad{};

  // Also leaves these rows' normalisers for the second pass.
  SAMEBITS_DEVICE QueryGradient(const Backward& job, const Place& place, int first_row)
      : job_(job), place_(place), first_row_(first_row), bias_(job.bias, first_row) {
    Operand<kHeadSteps<T>> out;
    out.load(place.in(job.out), first_row);
    out_grad.load(place.in(job.out_grad), first_row);
    q.load(place.in(job.q), first_row);
    out.for_each([&](int r, int, int step, int word) {
      const auto a = widen<T, 2>(out.at[step][word]), b = widen<T, 2>(out_grad.at[step][word]);
      delta_[r] = fmaf(a.at[0], b.at[0], fmaf(a.at[1], b.at[1], delta_[r]));
    });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = own_row(first_row, r), blocks = job.shape.blocks();
      delta_[r] = quad_sum(delta_[r]);
      lse_[r] = row < place.length ? job.lse[place.flat * place.length + row] * kLog2e : INFINITY;
      if (row / kBlock < blocks && lane_id() % 4 == 0) {
        Normalisers& block = job.normalisers[place.flat * blocks + row / kBlock];
        block.lse[row % kBlock] = lse_[r];
        block.delta[row % kBlock] = delta_[r];
      }
    }
  }

  // From the scores of the keys from `first` on, to p.
  SAMEBITS_DEVICE void weigh(Square& tile, int first) const {
    Affine map{{job_.scale * kLog2e, job_.scale * kLog2e}, {0, 0}};
    if (bias_.template meets<kBlock>(first)) bias_.add(first, tile, map);
    mask_from(place_.length, first, tile, map);
    for (int r = 0; r < 2; ++r) map.offset[r] -= lse_[r];
    tile.for_each(
        [&](float& x, int r, int, int) { x = power_of_two(fmaf(x, map.scale[r], map.offset[r])); });
  }

  // From g . v to d.
  SAMEBITS_DEVICE void differentiate(Square& tile, const Square& p) const {
    tile.for_each([&](float& x, int r, int, int i) { x = p.at[i] * (x - delta_[r]); });
  }

  SAMEBITS_DEVICE void finish() const {
    q_grad.template store<T>(place_.in(job_.q_grad), first_row_, {job_.scale, job_.scale});
  }

 private:
  const Backward& job_;
  const Place& place_;
  const int first_row_;
  const RowBias<true> bias_;
  float lse_[2], delta_[2] = {0, 0};
};

// Its tiles are the transposes of QueryGradient's.
template <typename T>
class KeyGradient {
 public:
  Accumulator<kHeadSize> k_grad{}, v_grad{};

  SAMEBITS_DEVICE KeyGradient(const Backward& job, const Place& place, int first_row)
      : job_(job), place_(place), first_row_(first_row), bias_(job.bias, first_row) {}

  // From the scores of the queries from `first` on, to p.
  SAMEBITS_DEVICE void weigh(Square& tile, int first, const Normalisers& queries) const {
    Affine map{{job_.scale * kLog2e, job_.scale * kLog2e}, {0, 0}};
    if (bias_.template meets<kBlock>(first)) {
      bias_.add(first, tile, map);
      apply(map, tile);  // The FMA below has its addend from the column.
    }
    tile.for_each([&](float& x, int r, int column, int) {
      x = power_of_two(fmaf(x, map.scale[r], -queries.lse[own_column() + column]));
    });
  }

  // From g . v to d.
  SAMEBITS_DEVICE void differentiate(Square& tile, const Square& p,
                                     const Normalisers& queries) const {
    tile.for_each([&](float& x, int, int column, int i) {
      x = p.at[i] * (x - queries.delta[own_column() + column]);
    });
  }

  SAMEBITS_DEVICE void finish() const {
    k_grad.template store<T>(place_.in(job_.k_grad), first_row_, {job_.scale, job_.scale});
    v_grad.template store<T>(place_.in(job_.v_grad), first_row_, {1, 1});
  }

 private:
  const Backward& job_;
  const Place& place_;
  const int first_row_;
  const RowBias<false> bias_;
};

}  // namespace samebits
