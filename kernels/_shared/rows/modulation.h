// The rows of a batch, and the vectors that shift, scale or gate them.
#pragma once

#include "batch.h"
#include "widths.h"

namespace samebits {

struct Place {
  int batch, position;
};

struct Rows {
  int64_t batches, positions;
  int choices = 1;
  Matrix choice{};  // With two choices, (batches, positions) of bool.

  SAMEBITS_INLINE int64_t count() const { return batches * positions; }

  SAMEBITS_INLINE Place operator[](unsigned row) const {
    const unsigned length = positions;
    return {static_cast<int>(row / length), static_cast<int>(row % length)};
  }

  SAMEBITS_INLINE int choice_of(Place at) const {
    return choices > 1 && *choice.at<uint8_t>(at.batch, at.position);
  }
};

// A place in a row, from which whole packs move with no check. A kernel checks a column once for
// all of its operands, and a constant offset costs no instruction.
template <typename T>
struct Cursor {
  T* at;

  SAMEBITS_INLINE Cursor(const Batch& tensor, Place row, int64_t column)
      : at(tensor.line<T>(row.batch, row.position).data + column) {}

  // Reads a pack, or gives zeros if not `wanted`. An `if` around it would make nvcc unpack the
  // result at once, and so wait for each load before the next.
  template <int N>
  SAMEBITS_INLINE Pack<T, N> read(int64_t offset = 0, bool wanted = true) const {
    return Line<T>{at + offset, 1, wanted ? N : 0}.template read<N, true>(0);
  }

  // The same for data that is read once.
  template <int N>
  SAMEBITS_INLINE Pack<T, N> stream(bool wanted = true, int64_t offset = 0) const {
    return Line<T>{at + offset, 1, wanted ? N : 0}.template read<N, true, true>(0);
  }

  template <int N>
  SAMEBITS_INLINE void write(const Pack<T, N>& pack, int64_t offset = 0) const {
    Line<T>{at + offset, 1, N}.template write<true>(0, pack);
  }
};

// A row's vector is table + values[batch, v], where v is the row's position or its choice.
struct Modulation {
  Batch values, table;
  bool per_row;

  // Its values are of T. Its table is of A, the type that an eager op would round the sum to.
  template <typename T, typename A>
  struct Vector {
    Cursor<T> values;
    Cursor<A> table;
    bool has_table;

    template <int N>
    struct Terms {
      Pack<T, N> value;
      Pack<A, N> table;
      bool has_table;

      template <typename To = A>
      SAMEBITS_INLINE Pack<To, N> sum() const {
        return has_table ? convert<To>(table) + convert<To>(value) : convert<To>(value);
      }
    };

    template <int N>
    SAMEBITS_INLINE Terms<N> load(int offset, bool wanted) const {
      return {values.template read<N>(offset, wanted), table.template read<N>(offset, has_table),
              has_table};
    }

    template <int N, typename To = A>
    SAMEBITS_INLINE Pack<To, N> read(int offset = 0) const {
      return load<N>(offset, true).template sum<To>();
    }
  };

  SAMEBITS_INLINE explicit operator bool() const { return values.data; }

  template <typename T, typename A>
  SAMEBITS_INLINE Vector<T, A> of(Place row, int choice, int column) const {
    return {{values, {row.batch, per_row ? row.position : choice}, column},
            {table, {}, column},
            table.data != nullptr};
  }
};

// Calls `f` with values of T and of A, which is float if results are rounded to T only once.
template <typename F>
void dispatch(Dtype dtype, bool round_once, F&& f) {
  dispatch(dtype, [&](auto element) { round_once ? f(element, float{}) : f(element, element); });
}

}  // namespace samebits
