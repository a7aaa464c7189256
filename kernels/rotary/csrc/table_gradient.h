// cos.grad = sum(g1 * x1) + sum(g2 * x2),  sin.grad = sum(g2 * x1) - sum(g1 * x2)
//
// Each sum runs over the rows that share a row of the tables: q's in index order, then k's. Wide
// tables keep the four sums apart. The sums are in float64, where a product of two floats is exact,
// so a plain loop is accurate and gives the same bytes on CPU and GPU. The result is rounded to
// float32 and then to the tables' dtype.
//
// A unit of work is N pairs of one row of the tables.
#pragma once

#include "rotary.h"
#include "vendor/core/pack.h"

namespace samebits::table_gradient {

template <typename X, typename Table, int N>
struct Units {
  static SAMEBITS_INLINE int64_t count(const TableGradient& gradient) {
    return gradient.tensors[0].kept.count() * (gradient.pairs / N);
  }

  static bool fit(const TableGradient& gradient) {
    return !gradient.style.interleaved && gradient.pairs % N == 0 &&
           std::all_of(gradient.tensors, gradient.tensors + 2, [](const Terms& terms) {
             return terms.kept.strides_divide_by(N) && terms.shared.strides_divide_by(N) &&
                    terms.operands[Terms::kX].is_packed<X, N>() &&
                    terms.operands[Terms::kGrad].is_packed<Table, N>();
           });
  }

  static SAMEBITS_INLINE void run(const TableGradient& gradient, int64_t unit) {
    const int64_t pairs = gradient.pairs, row = unit * N / pairs, column = unit * N % pairs;
    const bool interleaved = gradient.style.interleaved;
    const int64_t first = interleaved ? 2 * column : column;
    const int64_t second = first + (interleaved ? 1 : pairs);

    using Sums = Pack<double, N>;
    Sums g1_x1{}, g2_x2{}, g1_x2{}, g2_x1{};
    for (const Terms& terms : gradient.tensors) {
      const auto kept = terms.kept[row];
      SAMEBITS_UNROLL(4)
      for (uint32_t i = 0; i < terms.shared.count(); ++i) {
        const auto shared = terms.shared[i];
        const auto read = [&](auto element, Terms::Operand operand, int64_t channel) {
          const int64_t offset = kept.of[operand] + shared.of[operand];
          const auto* from = terms.operands[operand].at<decltype(element)>(offset, channel);
          return convert<double>(load<N>(from));
        };
        const Sums x1 = read(X{}, Terms::kX, first), x2 = read(X{}, Terms::kX, second);
        const Sums g1 = read(Table{}, Terms::kGrad, first);
        const Sums g2 = read(Table{}, Terms::kGrad, second);
        g1_x1 = g1_x1 + g1 * x1;
        g2_x2 = g2_x2 + g2 * x2;
        g1_x2 = g1_x2 + g1 * x2;
        g2_x1 = g2_x1 + g2 * x1;
      }
    }

    const bool wide = gradient.style.wide;
    const auto write = [&](void* grad, const Sums& of_first, const Sums& of_second) {
      Table* to = static_cast<Table*>(grad) + row * (wide ? 2 * pairs : pairs) + column;
      store(to, convert<Table>(wide ? of_first : of_first + of_second));
      if (wide) store(to + pairs, convert<Table>(of_second));
    };
    write(gradient.cos_grad, g1_x1, g2_x2);
    const Sums zero{};
    if (gradient.style.conj) {
      write(gradient.sin_grad, g1_x2, zero - g2_x1);
    } else {
      write(gradient.sin_grad, zero - g1_x2, g2_x1);
    }
  }
};

// Calls `f` with the Units that have the widest packs that the layouts allow.
template <typename F>
void dispatch(const TableGradient& gradient, F&& f) {
  dispatch_widening(gradient.x_dtype, gradient.table_dtype, [&](auto x, auto table) {
    using X = decltype(x);
    using Table = decltype(table);
    // Each pair has four float64 sums, so wider packs would cost too many registers.
    using Packed = Units<X, Table, std::min(4, kPackSize<Table>)>;
    Packed::fit(gradient) ? f(Packed{}) : f(Units<X, Table, 1>{});
  });
}

}  // namespace samebits::table_gradient
