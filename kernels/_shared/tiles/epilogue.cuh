// y   = r(r(sums + bias) + r(r(down @ up.T) * scaling))
// y   = r(r(activation(y)) * the other half's y)
// out = r(residual + r(r(table + gate) * y))
//
// r() rounds to T, as eager PyTorch does, except in the last line with round_once. A warp rounds 16
// rows into shared memory, and each step is a short loop over them, since code for every
// accumulator would not fit the instruction cache. A quad takes two rows, and a lane 16 bytes.
#pragma once

#include "../rows/formulas.cuh"
#include "ending.h"
#include "mma.cuh"

namespace samebits {

namespace formula {
SAMEBITS_DEVICE float gelu(float x) { return x * 0.5f * (1 + erff(x * float(M_SQRT1_2))); }
}  // namespace formula

template <typename T, int kColumns>
class Epilogue {
 public:
  using Staging = Tile<T, kWarpRows, kColumns>;
  static constexpr int kHalf = kColumns / 2;

  SAMEBITS_DEVICE Epilogue(const Ending& ending, Staging& staging, int tile_column)
      : ending_(ending),
        staging_(staging),
        column_(tile_column * (ending.is_gated ? kHalf : kColumns)) {}

  // Strip i of the sums is the 16 rows from `row + i * pitch` on.
  template <int kStrips>
  SAMEBITS_DEVICE void operator()(Accumulator<kColumns> (&sums)[kStrips], int row, int pitch) {
    Operand<kSteps> rounded[kStrips];
    round_with_bias(rounded, sums);
#pragma unroll 1
    for (int i = 0; i < kStrips && row < ending_.rows; ++i, row += pitch) {
      __syncwarp();
      staging_.store(rounded[0], 0);
#pragma unroll
      for (int j = 1; j < kStrips; ++j) rounded[j - 1] = rounded[j];
      __syncwarp();
      finish(row);
    }
  }

  // Starts to bring what those strips will read into L2. A lane takes a row.
  template <int kStrips>
  SAMEBITS_DEVICE void prefetch(int row, int pitch) const {
    const Ending& e = ending_;
    const int bytes = sizeof(T) * min(e.columns - column_, e.is_gated ? kHalf : kColumns);
    if (bytes <= 0) return;
    const auto fetch = [&](const T* from) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from + column_), "r"(bytes));
    };
    if (e.terms[0].bias && lane_id() == 0) fetch(static_cast<const T*>(e.terms[0].bias));
    if (!e.residual.data) return;
#pragma unroll 1
    for (int i = lane_id(); i < kStrips * kWarpRows; i += kWarp) {
      const unsigned own = row + i / kWarpRows * pitch + i % kWarpRows;
      if (own < e.rows) fetch(e.residual.line<T>(own / e.positions, own % e.positions).data);
    }
  }

 private:
  static constexpr int N = kPackSize<T>, kQuad = 4;
  static constexpr int kSteps = kColumns / 16, kPacks = kColumns / N / kQuad;  // A lane's, per row.
  static constexpr int kPitch = kQuad * N;
  static_assert(kPacks % 2 == 0);
  using Values = Pack<T, N>;

  SAMEBITS_DEVICE const Terms& terms_of(int half) const {
    return ending_.terms[ending_.is_gated ? half : 0];
  }
  SAMEBITS_DEVICE int column_of(int half) const {
    return column_ + (ending_.is_gated ? 0 : half * kHalf);
  }

  static SAMEBITS_DEVICE uint32_t word_at(const void* data, int64_t index, bool present,
                                          uint32_t otherwise = 0) {
    const auto* word = reinterpret_cast<const uint32_t*>(static_cast<const T*>(data) + index);
    return present ? __ldg(word) : otherwise;
  }

  template <int kStrips>
  SAMEBITS_DEVICE void round_with_bias(Operand<kSteps> (&to)[kStrips],
                                       const Accumulator<kColumns> (&sums)[kStrips]) const {
    constexpr uint32_t kMinusZeros = 0x8000'8000;  // Adding them changes nothing.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Terms& terms = terms_of(half);
      const int first = column_of(half) + own_column();
      const int present = terms.bias && !terms.rounds_before_bias ? ending_.columns - first : 0;
      const T* own = static_cast<const T*>(terms.bias) + first;
      uint32_t biases[kHalf / 8];
#pragma unroll
      for (int j = 0; j < kHalf / 8; ++j) {
        biases[j] = word_at(own, 8 * j, 8 * j < present, kMinusZeros);
      }
#pragma unroll
      for (int j = 0; j < kHalf / 4; ++j) {
        const auto bias = widen<T, 2>(biases[j / 2]);
        const int word = half * kHalf / 4 + j;
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          const float* sum = sums[i].at + 2 * word;
          to[i].at[word / 4][word % 4] = narrow<T>(sum[0] + bias.at[0], sum[1] + bias.at[1]);
        }
      }
    }
  }

  SAMEBITS_DEVICE void finish(int row) {
#pragma unroll 1
    for (int half = 0; half < 2 && ending_.has_late_terms; ++half) {
      const Terms& terms = terms_of(half);
      if (terms.rounds_before_bias) add_bias(terms, half);
#pragma unroll 1
      for (int i = 0; i < terms.lora_count; ++i) add_lora(terms.loras[i], half, row);
    }
    switch (ending_.activation) {
      case Activation::kSilu:
        activate([](float x) { return formula::silu(x); });
        break;
      case Activation::kGeluTanh:
        if (ending_.flags & 4) activate([](float x) {
          constexpr double c = 2 * formula::kGeluBeta * M_LOG2E;
          float e, r;
          asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(fabsf(x) * fmaf(x * x, float(c * formula::kGeluKappa), float(c))));
          asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(e + 1));
          return 0.5f * x * (1 + copysignf(fmaf(r, -2, 1), x));
        }); else
        activate([](float x) { return formula::gelu_tanh(x); });
        break;
      case Activation::kGelu:
        activate([](float x) { return formula::gelu(x); });
        break;
      case Activation::kNone:
        if (ending_.is_gated) activate([](float x) { return x; });
    }
    if (ending_.residual.data) {
      ending_.round_once ? add_residual<float>(row) : add_residual<T>(row);
    }
    write(row);
  }

  // A lane's pack of one of its two rows.
  SAMEBITS_DEVICE Values& staged(int which, int pack) const {
    const uint32_t at = staging_.address(own_row(0, which), pack * kQuad + lane_id() % kQuad);
    return *static_cast<Values*>(__cvta_shared_to_generic(at));
  }
  static SAMEBITS_DEVICE int own_pack_column(int pack) {
    return (pack * kQuad + lane_id() % kQuad) * N;
  }

  SAMEBITS_DEVICE void add_bias(const Terms& terms, int half) {
#pragma unroll 1
    for (int pack = 0; pack < kPacks / 2; ++pack) {
      const Line<T> line{static_cast<T*>(const_cast<void*>(terms.bias)), 1, ending_.columns};
      const Values bias = line.template read<N, true>(column_of(half) + own_pack_column(pack));
      for (int which = 0; which < 2; ++which) {
        Values& y = staged(which, half * kPacks / 2 + pack);
        store(y.at, load<N>(y.at) + bias);
      }
    }
    __syncwarp();
  }

  // The product of rank r is formed here, so that it never touches memory.
  SAMEBITS_DEVICE void add_lora(const Lora& lora, int half, int row) {
    Accumulator<kHalf> term{};
    const int column = column_of(half) + lane_id() / 4;
#pragma unroll 1
    for (int k = 0; k < lora.rank; k += 16) {
      const auto word = [&](const Strided& from, int index, int count, int past) {
        const T* first = static_cast<const T*>(from.data) + (k + own_column());
        const T* own = first + int64_t{min(index, count - 1)} * int(from.stride);
        return word_at(own, past, !past || k + past < lora.rank);
      };
      uint32_t down[4], up[kSteps / 2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        down[i] = word(lora.down, own_row(row, i % 2), ending_.rows, i / 2 * 8);
      }
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        up[i / 4][i % 4] = word(lora.up, column + i / 2 * 8, ending_.columns, i % 2 * 8);
      }
#pragma unroll
      for (int s = 0; s < kSteps / 2; ++s) portable::mma<T>(term.at + 8 * s, down, up[s]);
    }
    const auto rounded = term.template rounded<T>();
#pragma unroll
    for (int s = 0; s < kSteps / 2; ++s) {
      const int step = half * kSteps / 2 + s;
      const auto y = same_bits<Values>(staging_.step(0, step));
      const auto wide = convert<float>(same_bits<Values>(rounded.step(s)));
      const Values sum = y + convert<T>(wide * filled<N>(lora.scaling));
      staging_.store_step(same_bits<Operand<1>>(sum).at[0], 0, step);
    }
    __syncwarp();
  }

  template <typename F>
  SAMEBITS_DEVICE void activate(F&& f) {
    const bool is_gated = ending_.is_gated;
#pragma unroll 1
    for (int pack = 0; pack < (is_gated ? kPacks / 2 : kPacks); ++pack) {
      Pack<float, N> x[2];
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        x[which] = convert<float>(load<N>(staged(which, pack).at));
      }
#pragma unroll
      for (int i = 0; i < 2 * N; ++i) x[i / N].at[i % N] = f(x[i / N].at[i % N]);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        store(staged(which, pack).at,
              is_gated ? formula::gated(x[which], load<N>(staged(which, pack + kPacks / 2).at))
                       : convert<T>(x[which]));
      }
    }
  }

  struct Place {
    int sample, position;
  };

  SAMEBITS_DEVICE Place place_of(unsigned row) const {
    const unsigned positions = ending_.positions;
    return row < positions ? Place{0, int(row)} : Place{int(row / positions), int(row % positions)};
  }

  // The lane's first pack in a row of `of`. Its others follow at intervals of kPitch.
  template <typename E>
  SAMEBITS_DEVICE E* own_part(const Batch& of, int sample, int row) const {
    return of.line<E>(sample, row).data + (column_ + own_pack_column(0));
  }

  // The lane's packs that lie in the result.
  SAMEBITS_DEVICE int own_packs() const {
    const int width = min(ending_.columns - column_, ending_.is_gated ? kHalf : kColumns);
    return (width - own_pack_column(0) + kPitch - 1) / kPitch;
  }

  // A is the type that the gate and the residual are computed in.
  template <typename A>
  SAMEBITS_DEVICE void add_residual(int first_row) {
    const Ending& e = ending_;
    const int packs = own_packs();
#pragma unroll 1
    for (int which = 0; which < 2 && own_row(first_row, which) < e.rows; ++which) {
      const auto [sample, position] = place_of(own_row(first_row, which));
      const int vector = e.choice.data ? *e.choice.at<uint8_t>(sample, position) != 0 : position;
      const Line<T> residuals{own_part<T>(e.residual, sample, position), 1, kColumns};
      const Line<T> gates{own_part<T>(e.gate, sample, vector), 1, kColumns};
      const Line<A> tables{own_part<A>(e.table, 0, 0), 1, kColumns};
      Values residual[kPacks]{}, gate[kPacks]{};
      Pack<A, N> table[kPacks]{};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i < packs) residual[i] = residuals.template read<N, true, true>(i * kPitch);
        if (i < packs && e.gate.data) gate[i] = gates.template read<N, true>(i * kPitch);
        if (i < packs && e.table.data) table[i] = tables.template read<N, true>(i * kPitch);
      }
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        Values& y = staged(which, i);
        const auto factor = e.table.data ? table[i] + convert<A>(gate[i]) : convert<A>(gate[i]);
        const auto x = convert<A>(residual[i]), branch = convert<A>(load<N>(y.at));
        store(y.at, convert<T>(e.gate.data ? formula::gate_residual(x, factor, branch) : x + branch));
      }
    }
  }

  SAMEBITS_DEVICE void write(int first_row) const {
    Values y[2][kPacks];
    T* to[2];
    int packs[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) y[which][i] = load<N>(staged(which, i).at);
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int row = own_row(first_row, which);
      const auto [sample, position] = place_of(row);
      to[which] = own_part<T>(ending_.out, sample, position);
      packs[which] = row < ending_.rows ? own_packs() : 0;
    }
    if (ending_.flags & 2) {
#pragma unroll
    for (int i = 0; i < 2 * kPacks; ++i) {
      if (i % kPacks < packs[i / kPacks]) __stcs(reinterpret_cast<uint4*>(to[i / kPacks] + i % kPacks * kPitch), same_bits<uint4>(y[i / kPacks][i % kPacks]));
    }
    return; }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Line<T> line{to[which], 1, kColumns};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i < packs[which]) line.template write<true>(i * kPitch, y[which][i]);
      }
    }
  }

  const Ending& ending_;
  Staging& staging_;
  int column_;  // Of the result.
};

}  // namespace samebits
