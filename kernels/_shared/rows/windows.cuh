// How a fused backward shares out a sequence, so that it can sum a table's gradient as it goes.
//
// The positions are sorted by table row, and each has an entry for every batch. The entries are cut
// into windows of equal length. Whoever takes a window walks its runs, each of one table row, and
// leaves that run's sum in slot window + row. Both numbers only grow along the entries, so no
// two runs have one slot.
#pragma once

#include "fold.cuh"
#include "row_sort.cuh"

namespace samebits {

struct Entry {
  int batch, position;
};

// Entries [begin, end).
struct Run {
  int row, begin, end;
  int64_t slot;
};

struct Windows {
  static constexpr int kShortest = 16;  // With fewer, the slots would outweigh the gradient.

  RowIndex index;
  int batches, entries, length, count;
  SortedRows sorted{};

  // There are at most RowIndex::kMaxCount entries.
  Windows(const RowIndex& index, int batches, int most)
      : index(index),
        batches(batches),
        entries(batches * index.positions),
        length(std::max<int>(kShortest, ceil_div(entries, most))),
        count(ceil_div(entries, length)) {}

  int64_t slots() const { return int64_t{count} + index.rows; }

  // Sorts the positions. Returns `bytes` of scratch for the caller, from the sort's own allocation.
  char* sort(const Allocate& allocate, int64_t bytes, cudaStream_t stream) {
    void* scratch = allocate(bytes + 4 * sort_rows_scratch(index));
    sorted = sort_rows(index, static_cast<int*>(scratch) + bytes / 4, stream);
    return static_cast<char*>(scratch);
  }

  Fold by_row(const void* partials, const Batch& table) const {
    return {partials, table, index.rows, sorted.offsets, length, batches};
  }

  __device__ __forceinline__ Entry operator[](int entry) const {
    const int i = sorted_index(entry);
    return {entry - i * batches, sorted.positions[i]};
  }

  __device__ __forceinline__ int sorted_index(int entry) const {
    return batches == 1 ? entry : static_cast<unsigned>(entry) / batches;
  }

  template <typename F>
  __device__ __forceinline__ void for_each_run(int window, F&& f) const {
    const int end = min((window + 1) * length, entries);
    for (int begin = window * length; begin < end;) {
      const int row = sorted.rows[sorted_index(begin)];
      const int stop = min(end, sorted.offsets[row + 1] * batches);
      f(Run{row, begin, stop, int64_t{window} + row});
      begin = stop;
    }
  }
};

}  // namespace samebits
