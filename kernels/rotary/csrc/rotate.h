// out1 = r(r(x1 * cos1) - r(x2 * sin1)),  out2 = r(r(x1 * sin2) + r(x2 * cos2))
//
// r() rounds to the output's dtype, as eager PyTorch does with every intermediate, so no FMA. The
// two members of a pair have the same cos and sin unless the tables are wide. The backward is the
// transpose: the same formula with the sines exchanged and negated.
//
// A unit of work is two packs of one row: N pairs, or 2N channels that pass through. Both kinds
// load and store alike, so a warp that holds both parts only for the arithmetic. The CPU runs the
// same units in a loop.
#pragma once

#include <cmath>
#include <type_traits>

#include "rotary.h"
#include "vendor/core/pack.h"

namespace samebits::rotate {

template <typename T, int N>
struct Two {
  Pack<T, N> first, second;
};

// From 2N neighbouring channels to their even and odd ones.
template <typename T, int N>
SAMEBITS_INLINE Two<T, N> unzip(const Two<T, N>& x) {
  Two<T, N> y;
  for (int i = 0; i < 2 * N; ++i) {
    (i % 2 ? y.second : y.first).at[i / 2] = (i / N ? x.second : x.first).at[i % N];
  }
  return y;
}

template <typename T, int N>
SAMEBITS_INLINE Two<T, N> zip(const Two<T, N>& y) {
  Two<T, N> x;
  for (int i = 0; i < 2 * N; ++i) {
    (i / N ? x.second : x.first).at[i % N] = (i % 2 ? y.second : y.first).at[i / 2];
  }
  return x;
}

// a * b + c * d or a * b - c * d, with the first product fused into the sum.
template <typename Out, typename T, int N>
SAMEBITS_INLINE Pack<Out, N> fused(const Pack<T, N>& a, const Pack<T, N>& b, bool minus,
                                   const Pack<T, N>& c, const Pack<T, N>& d) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  Pack<Real, N> sum;
  for (int i = 0; i < N; ++i) {
    const Real product = Real(c.at[i]) * Real(d.at[i]);
    sum.at[i] = std::fma(Real(a.at[i]), Real(b.at[i]), minus ? -product : product);
  }
  return convert<Out>(sum);
}

// X and Out are the element types. With N = 1 any layout will do.
template <typename X, typename Out, int N, bool kInterleaved>
class Row {
 public:
  using Table = std::conditional_t<(sizeof(X) > sizeof(Out)), X, Out>;

  static SAMEBITS_INLINE int64_t units(const Rotation& rotation, const Rotated& tensor) {
    return rotation.pairs / N + ceil_div(tensor.rest, 2 * N);
  }

  static bool fits(const Rotation& rotation, const Rotated& tensor) {
    const Channels* c = tensor.operands;
    return rotation.pairs % N == 0 && tensor.rest % N == 0 && tensor.rows.strides_divide_by(N) &&
           c[Rotated::kX1].is_packed<X, N>() && c[Rotated::kX2].is_packed<X, N>() &&
           c[Rotated::kCos].is_packed<Table, N>() && c[Rotated::kSin].is_packed<Table, N>() &&
           c[Rotated::kOut1].is_packed<Out, N>() && c[Rotated::kOut2].is_packed<Out, N>();
  }

  SAMEBITS_INLINE Row(const Rotation& rotation, const Rotated& tensor, uint32_t row)
      : style_(rotation.style),
        pairs_(rotation.pairs),
        tensor_(tensor),
        offsets_(tensor.rows[row]) {}

  // Reads both packs before it writes either, so the outputs may be the inputs.
  SAMEBITS_INLINE void run(int64_t unit) const {
    const int64_t column = unit * N;
    const bool rotates = column < pairs_;
    // Where the two packs are, counted from the starts of x1 and of x2.
    int64_t first = column, second = column;
    if (!rotates) {
      first += pairs_;
      second += ceil_div(tensor_.rest, 2 * N) * N;
    } else if (kInterleaved && N == 1) {
      first += column;
      second += column + 1 - pairs_;
    }
    const bool has_second = second < pairs_ + tensor_.rest;

    Two<X, N> x{load<N>(at<X>(Rotated::kX1, first))};
    if (has_second) x.second = load<N>(at<X>(Rotated::kX2, second));
    Two<Out, N> out =
        rotates ? turn(x, column) : Two<Out, N>{convert<Out>(x.first), convert<Out>(x.second)};
    // Autograd adds the gradient of a slice to zeros, which turns -0 into +0.
    if (style_.backward) out = {out.first + Pack<Out, N>{}, out.second + Pack<Out, N>{}};
    store(at<Out>(Rotated::kOut1, first), out.first);
    if (has_second) store(at<Out>(Rotated::kOut2, second), out.second);
  }

 private:
  using Values = Pack<Table, N>;

  template <typename T>
  SAMEBITS_INLINE T* at(Rotated::Operand operand, int64_t channel) const {
    const Channels& channels = tensor_.operands[operand];
    return Channels{channels.data, N > 1 ? 1 : channels.step}.at<T>(offsets_.of[operand], channel);
  }

  // The columns of a table for the pairs that unzip() makes of a unit, or for its plain pairs.
  SAMEBITS_INLINE Values table(Rotated::Operand operand, int64_t column) const {
    if constexpr (kInterleaved && N > 1) {
      const Two<Table, N / 2> halves{load<N / 2>(at<Table>(operand, column / 2)),
                                     load<N / 2>(at<Table>(operand, (pairs_ + column) / 2))};
      return same_bits<Values>(halves);
    } else {
      return load<N>(at<Table>(operand, column));
    }
  }

  SAMEBITS_INLINE Two<Out, N> turn(const Two<X, N>& packs, int64_t column) const {
    const Two<X, N> x = kInterleaved ? unzip(packs) : packs;
    const Values x1 = convert<Table>(x.first), x2 = convert<Table>(x.second);
    const int64_t other = style_.wide ? pairs_ + column : column;
    const Values cos1 = table(Rotated::kCos, column);
    const Values sin1 = table(Rotated::kSin, style_.backward ? other : column);
    Values cos2 = cos1, sin2 = sin1;
    if (!kInterleaved && style_.wide) {
      cos2 = table(Rotated::kCos, other);
      sin2 = table(Rotated::kSin, style_.backward ? column : other);
    }

    const bool negated = style_.conj != style_.backward;
    Two<Out, N> y;
    if (style_.once) {
      // These are the products that nvcc fuses in the plain formula, for Ampere and Hopper.
      y.first = fused<Out>(x1, cos1, !negated, x2, sin1);
      y.second =
          negated ? fused<Out>(x2, cos2, true, x1, sin2) : fused<Out>(x1, sin2, false, x2, cos2);
    } else {
      const auto x1_cos = convert<Out>(x1 * cos1), x2_sin = convert<Out>(x2 * sin1);
      const auto x2_cos = convert<Out>(x2 * cos2), x1_sin = convert<Out>(x1 * sin2);
      y = negated ? Two<Out, N>{x1_cos + x2_sin, x2_cos - x1_sin}
                  : Two<Out, N>{x1_cos - x2_sin, x2_cos + x1_sin};
    }
    return kInterleaved ? zip(y) : y;
  }

  const Style style_;
  const int64_t pairs_;
  const Rotated& tensor_;
  const Rows<Rotated::kOperands>::Offsets offsets_;
};

template <typename R>
struct Tag {
  using Row = R;
};

// Calls `f` with the Tag of the Row that has the widest packs that the layouts allow.
template <typename F>
void dispatch(const Rotation& rotation, F&& f) {
  const auto with_types = [&](auto x, auto out) {
    using X = decltype(x);
    using Out = decltype(out);
    constexpr int N = std::min(kPackSize<X>, kPackSize<Out>);
    const bool interleaved = rotation.style.interleaved;
    const auto fits = [&](const Rotated& tensor) {
      return tensor.rows.count() == 0 || Row<X, Out, N, false>::fits(rotation, tensor);
    };
    if (fits(rotation.tensors[0]) && fits(rotation.tensors[1])) {
      interleaved ? f(Tag<Row<X, Out, N, true>>{}) : f(Tag<Row<X, Out, N, false>>{});
    } else {
      interleaved ? f(Tag<Row<X, Out, 1, true>>{}) : f(Tag<Row<X, Out, 1, false>>{});
    }
  };
  if (rotation.style.backward) {
    dispatch_widening(rotation.out_dtype, rotation.x_dtype,
                      [&](auto out, auto x) { with_types(x, out); });
  } else {
    dispatch_widening(rotation.x_dtype, rotation.out_dtype, with_types);
  }
}

}  // namespace samebits::rotate
