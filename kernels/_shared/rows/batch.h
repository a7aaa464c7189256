// A strided (batch, rows, width) tensor, read and written a few columns at a time.
#pragma once

#include <functional>

#include "../core/pack.h"

namespace samebits {

// One row. With kPacked, N columns move at once: they must be contiguous, aligned, and all inside
// the row or all past it. Either way a column past the row reads as +0 and is not written, so a
// kernel makes the same additions on every layout.
template <typename T>
struct Line {
  T* data;
  int64_t step;
  int64_t width;

  SAMEBITS_INLINE T& operator[](int64_t column) const { return data[column * step]; }

  // kStreamed keeps data that is read once out of L1, where it would evict the tables. Without
  // it, the data must not change while the kernel runs.
  template <int N, bool kPacked, bool kStreamed = false>
  SAMEBITS_INLINE Pack<T, N> read(int64_t column) const {
    Pack<T, N> pack{};
    if constexpr (!kPacked) {
      for (int i = 0; i < N; ++i) {
        if (column + i < width) pack.at[i] = (*this)[column + i];
      }
    } else if constexpr (N > kPackSize<T>) {
      const Pack<T, N / 2> halves[] = {read<N / 2, true, kStreamed>(column),
                                       read<N / 2, true, kStreamed>(column + N / 2)};
      pack = same_bits<Pack<T, N>>(halves);
    } else if (column < width) {
#ifdef __CUDA_ARCH__
      const auto* word = reinterpret_cast<const Word<T, N>*>(data + column);
      pack = same_bits<Pack<T, N>>(kStreamed ? __ldcg(word) : __ldg(word));
#else
      pack = load<N>(data + column);
#endif
    }
    return pack;
  }

  template <bool kPacked, int N>
  SAMEBITS_INLINE void write(int64_t column, const Pack<T, N>& pack) const {
    if constexpr (!kPacked) {
      for (int i = 0; i < N; ++i) {
        if (column + i < width) (*this)[column + i] = pack.at[i];
      }
    } else if constexpr (N > kPackSize<T>) {
      const auto halves = same_bits<Pack<Pack<T, N / 2>, 2>>(pack);
      write<true>(column, halves.at[0]);
      write<true>(column + N / 2, halves.at[1]);
    } else if (column < width) {
#ifdef __CUDA_ARCH__
      // nvcc splits a plain assignment under this condition into 4-byte stores.
      __stwb(reinterpret_cast<Word<T, N>*>(data + column), same_bits<Word<T, N>>(pack));
#else
      store(data + column, pack);
#endif
    }
  }
};

// A matrix has a batch stride of 0, and a vector a row stride of 0 as well.
struct Batch {
  void* data;
  int64_t batch_stride, row_stride, step;
  int64_t width;

  template <typename T>
  SAMEBITS_INLINE Line<T> line(int64_t batch, int64_t row) const {
    return {static_cast<T*>(data) + batch * batch_stride + row * row_stride, step, width};
  }

  template <typename T, int N = kPackSize<T>>
  bool is_packed() const {
    return step == 1 && width % N == 0 && row_stride % N == 0 && batch_stride % N == 0 &&
           reinterpret_cast<uintptr_t>(data) % alignof(Pack<T, N>) == 0;
  }
};

template <typename T, int N, bool kPacked>
SAMEBITS_INLINE Pack<T, N> read(const Batch& from, int64_t batch, int64_t row, int64_t column) {
  return from.line<T>(batch, row).template read<N, kPacked>(column);
}

template <typename T, int N, bool kPacked>
SAMEBITS_INLINE Pack<T, N> read_once(const Batch& from, int64_t batch, int64_t row,
                                     int64_t column) {
  return from.line<T>(batch, row).template read<N, kPacked, true>(column);
}

template <bool kPacked, typename T, int N>
SAMEBITS_INLINE void write(const Batch& to, int64_t batch, int64_t row, int64_t column,
                           const Pack<T, N>& pack) {
  to.line<T>(batch, row).template write<kPacked>(column, pack);
}

// What a fused backward computes in: wider than T, so that it errs less than eager's.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, float>, double, float>;

inline int64_t wide_bytes(Dtype dtype) { return dtype == Dtype::kFloat32 ? 8 : 4; }

// Allocates device memory that lasts until the op returns.
using Allocate = std::function<void*(int64_t bytes)>;

// Contiguous rows of partial sums.
inline Batch slots_at(void* data, int64_t width) { return {data, 0, width, 1, width}; }

// Calls `f` with std::true_type if all can move N elements of T at once, else with false_type.
template <typename T, int N, typename F, typename... Batches>
void dispatch_packed(F&& f, const Batches&... batches) {
  (batches.template is_packed<T, N>() && ...) ? f(std::true_type{}) : f(std::false_type{});
}

template <int N, typename T>
SAMEBITS_INLINE Pack<T, N> filled(T value) {
  Pack<T, N> pack;
  for (int i = 0; i < N; ++i) pack.at[i] = value;
  return pack;
}

}  // namespace samebits
