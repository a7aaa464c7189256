// Attention under a mask, rounded as cuDNN rounds it:
//
//   logit = r(log2(e) * r(scale * score + mask))
//
// So a mask of zeros does not give the bytes of no mask. prepare_mask.cu has sorted the mask's
// tiles: one that hides everything is skipped, and one of zeros is not read.
#pragma once

#include "attention.h"
#include "vendor/attention/op.cuh"

namespace samebits {

// An entry of the summary: a tile of keys or its turn, and two flags.
constexpr int kMasked = 1, kSkipped = 2, kFlagBits = 2;

// A lane's share of a square: its two rows of the left half, and then of the right.
using MaskWords = Pack<uint32_t, 4>;

SAMEBITS_DEVICE MaskWords* own_words(const Mask& mask, int64_t slice, int row, int column) {
  const int64_t square = (slice * mask.square_rows() + row) * mask.square_columns() + column;
  return static_cast<MaskWords*>(mask.squares) + square * kWarp + lane_id();
}

SAMEBITS_DEVICE MaskWords transposed(MaskWords words) {
  for (uint32_t& word : words.at) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  }
  return {{words.at[0], words.at[2], words.at[1], words.at[3]}};
}

// The listed tiles, each in parts of N keys. The list is read one entry ahead.
template <int N>
class VisitedKeys {
  static constexpr int kParts = kTileRows / N;

 public:
  const int count;

  SAMEBITS_DEVICE explicit VisitedKeys(const int* row)
      : count(__ldg(row) * kParts), list_(row + 1), entry_(__ldg(list_)) {}

  SAMEBITS_DEVICE Visit next() {
    const Visit visit{(entry_ >> kFlagBits) * kTileRows + index_ % kParts * N,
                      bool(entry_ & kMasked)};
    entry_ = __ldg(list_ + ++index_ / kParts);
    return visit;
  }

 private:
  const int* list_;
  int entry_, index_ = 0;
};

template <typename T, int kHeadSize>
struct MaskedOp : DenseOp<T, kHeadSize> {
  static constexpr bool kFlushesOutput = true, kSharesKeys = false;

  Mask mask;

  template <int N>
  SAMEBITS_DEVICE VisitedKeys<N> keys(const Place& place, int first_query) const {
    return VisitedKeys<N>(summary_row(place, first_query));
  }

  SAMEBITS_DEVICE Meeting meeting(const Place& place, int first_query, int first_key) const {
    const int entry =
        __ldg(summary_row(place, first_query) + 1 + mask.key_tiles + first_key / kTileRows);
    return {bool(entry & kSkipped), bool(entry & kMasked), entry >> kFlagBits};
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place& place, int first_row) const {
    return [this, &place, first_row](Visit visit) {
      return [this, &place, first_row, visit](Accumulator<N>& tile) {
        const int keys = this->shape.keys;
        if (visit.masked) {
          add_mask<true>(tile, place, first_row, visit.first);
        } else {
          tile.for_each([&](float& x, int, int, int) { x = __fmul_rn(x, this->scale); });
        }
        if (__builtin_expect(visit.first + N > keys, false)) {
          hide_columns(tile, visit.first, keys);
        }
        return RoundedScale{kLog2e};
      };
    };
  }

  template <bool kRowsAreQueries>
  SAMEBITS_DEVICE auto gradient_logits(const Place& place, int first_row) const {
    return [this, &place, first_row](auto& tile, Visit visit) {
      if (!visit.masked) return this->scale * kLog2e;
      add_mask<kRowsAreQueries>(tile, place, first_row, visit.first);
      return kLog2e;
    };
  }

 private:
  SAMEBITS_DEVICE int64_t slice(const Place& place) const {
    return int64_t{min(place.batch, mask.batches - 1)} * mask.heads +
           min(place.head, mask.heads - 1);
  }

  SAMEBITS_DEVICE const int* summary_row(const Place& place, int first_query) const {
    const int tile = min(first_query / kTileRows, mask.query_tiles - 1);
    return mask.summary + (slice(place) * mask.query_tiles + tile) * mask.summary_row_size();
  }

  SAMEBITS_DEVICE void hide_unseen(MaskWords& words, const Place& place, int first_query) const {
    const int queries = this->shape.queries;
    const bool* seen = mask.seen_queries + int64_t{place.batch} * queries;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (seen[min(own_row(first_query, r), queries - 1)]) continue;
      words.at[r] = words.at[r + 2] = narrow<T>(mask.hidden, mask.hidden);
    }
  }

  template <bool kRowsAreQueries, int N>
  SAMEBITS_DEVICE void add_mask(Accumulator<N>& tile, const Place& place, int first_row,
                                int first_column) const {
    constexpr int kSquare = Mask::kSquare;
    const int first_query = kRowsAreQueries ? first_row : first_column;
    const int first_key = kRowsAreQueries ? first_column : first_row;
    const MaskWords* from = own_words(mask, slice(place), mask.per_key ? 0 : first_query / kSquare,
                                      first_key / kSquare);
    const int stride = kWarp * (kRowsAreQueries ? 1 : mask.per_key ? 0 : mask.square_columns());
    MaskWords squares[N / kSquare];
#pragma unroll
    for (int s = 0; s < N / kSquare; ++s) {
      squares[s] = same_bits<MaskWords>(__ldg(reinterpret_cast<const uint4*>(from) + s * stride));
    }
    if (mask.seen_queries) {
#pragma unroll
      for (int s = 0; s < N / kSquare; ++s) {
        hide_unseen(squares[s], place, first_query + (kRowsAreQueries ? 0 : s * kSquare));
      }
    }
#pragma unroll
    for (int s = 0; s < N / kSquare; ++s) {
      const MaskWords words = kRowsAreQueries ? squares[s] : transposed(squares[s]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& x = tile.at[8 * s + i];
        x = fmaf(x, this->scale, widen<T, 2>(words.at[i / 2]).at[i % 2]);
      }
    }
  }
};

}  // namespace samebits
