// The gather and its backward on the CPU, with the bytes that the GPU gives.
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "gather.h"
#include "vendor/core/cpu.h"
#include "vendor/core/pack.h"
#include "vendor/rows/pairwise_sum.h"

namespace samebits::cpu {
namespace {

constexpr int kStrip = 1024;  // Columns summed together: their waiting sums stay in L1.
constexpr int kCacheLine = 64;
constexpr int kLevels = 25;
static_assert((int64_t{kLeaf} << kLevels) >= RowIndex::kMaxCount);

// Row r is read by positions[offsets[r]] < ... < positions[offsets[r + 1] - 1].
struct SortedRows {
  std::vector<int> offsets, positions;

  explicit SortedRows(const RowIndex& index) : offsets(index.rows + 1), positions(index.positions) {
    for (int s = 0; s < index.positions; ++s) ++offsets[index.row(s)];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    for (int s = index.positions - 1; s >= 0; --s) positions[--offsets[index.row(s)]] = s;
  }
};

template <typename T>
void copy_row(const T* from, int64_t stride, T* to, int64_t width) {
  if (stride == 1) {
    std::memcpy(to, from, width * sizeof(T));
  } else {
    for (int64_t c = 0; c < width; ++c) std::memcpy(to + c, from + c * stride, sizeof(T));
  }
}

template <typename T>
void add_row(float* __restrict sum, const T* __restrict terms, int64_t stride, int width) {
  if (stride == 1) {  // Apart, so that the compiler vectorises it.
    for (int c = 0; c < width; ++c) sum[c] += static_cast<float>(terms[c]);
  } else {
    for (int c = 0; c < width; ++c) sum[c] += static_cast<float>(terms[c * stride]);
  }
}

// Columns [column, column + width) of `part`, summed over `count` positions.
template <typename T>
Pack<float, kStrip> sum_strip(const Matrix& part, int64_t column, int width, const int* positions,
                              int count) {
  Pack<float, kStrip> waiting[kLevels];
  PairwiseSum leaves(waiting, 1);
  for (int leaf = 0;; leaf += kLeaf) {
    Pack<float, kStrip> sum{};
    for (int i = leaf; i < std::min(leaf + kLeaf, count); ++i) {
      // The hardware cannot guess which row comes next.
      const T* next = part.at<T>(positions[std::min(i + 1, count - 1)], column);
      for (int c = 0; c < width; c += kCacheLine / sizeof(T)) {
        __builtin_prefetch(next + c * part.column_stride);
      }
      add_row(sum.at, part.at<T>(positions[i], column), part.column_stride, width);
    }
    if (leaf + kLeaf >= count) return leaves.finish(sum);
    leaves.push(sum);
  }
}

// The strip of part p that starts at `column`, in every row of the table's gradient.
template <typename T>
void write_strip(const Gather& gather, const SortedRows& sorted, int p, int64_t column) {
  const Matrix& part = gather.parts[p];
  const int width = std::min<int64_t>(gather.width - column, kStrip);
  for (int row = 0; row < gather.index.rows; ++row) {
    const int first = sorted.offsets[row];
    const int count = part.data ? sorted.offsets[row + 1] - first : 0;
    const auto sum = sum_strip<T>(part, column, width, sorted.positions.data() + first, count);
    T* out = gather.table.at<T>(row, p * gather.width + column);
    for (int c = 0; c < width; ++c) out[c] = static_cast<T>(sum.at[c]);
  }
}

}  // namespace

void gather_forward(const Gather& gather) {
  dispatch(gather.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t grain = ceil_div(kGrain, gather.width * gather.part_count);
    torch::stable::parallel_for(0, gather.index.positions, grain, [&](int64_t begin, int64_t end) {
      for (int64_t s = begin; s < end; ++s) {
        const int row = gather.index.row(s);
        for (int p = 0; p < gather.part_count; ++p) {
          copy_row(gather.table.at<T>(row, p * gather.width), gather.table.column_stride,
                   gather.parts[p].at<T>(s, 0), gather.width);
        }
      }
    });
  });
}

// Threads share out the strips rather than the rows, because one row may hold most positions.
void gather_backward(const Gather& gather) {
  const SortedRows sorted(gather.index);
  const int64_t strips = ceil_div(gather.width, kStrip);
  const int64_t grain = ceil_div(kGrain / kStrip, gather.index.positions + 1);
  const auto run = [&](int64_t begin, int64_t end) {
    const DefaultFloatMode mode;
    for (int64_t task = begin; task < end; ++task) {
      dispatch(gather.dtype, [&](auto element) {
        write_strip<decltype(element)>(gather, sorted, task / strips, task % strips * kStrip);
      });
    }
  };
  torch::stable::parallel_for(0, gather.part_count * strips, grain, run);
}

}  // namespace samebits::cpu
