// table[r, p * width + c] = round(sum of parts[p][s, c] over the positions s with row(s) = r)
//
// The sum is fp32, in the order that pairwise_sum.h defines, and is rounded to T once.
//
// Positions arrive sorted by row. Each row's list is cut into chunks of a power of two of leaves,
// so the chunk size is free to follow the sequence's length without changing a bit. sum_chunks
// reads every gradient once: grid.y is the part, a warp takes a strip of one chunk, and a thread
// 16 bytes of each position, or one element where the layout rules out more. A row of one chunk
// goes straight to the table. Longer rows leave an fp32 sum per chunk, which fold_chunks adds up.
#pragma once

#include "gather.h"
#include "vendor/rows/pairwise_sum.h"
#include "vendor/rows/row_sort.cuh"

namespace samebits::backward {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kInFlight = 8;     // Loads that a thread issues before it uses the first.
constexpr int kBlocksPerSm = 8;  // Left to aim at more, ptxas saves registers by delaying loads.
static_assert(kLeaf == kWarp, "each lane holds one position of a leaf");
static_assert(kLeaf % kInFlight == 0 && (kInFlight & (kInFlight - 1)) == 0);

// Entries [begin, end) of the sorted positions, out of the row's [row_begin, row_end).
struct Chunk {
  int row;
  int row_begin, row_end;
  int begin, end;
};

// Names every chunk without a list of them, which the host could not size without a sync.
//
// A row's first chunk goes by the row's number. For the later ones, cut the sorted positions into
// windows as long as a chunk. A later chunk that begins in a window follows a full chunk of its own
// row, so it belongs to the row that the window opens with, and no second one fits. Likewise a
// window holds the beginning of at most one row of several chunks. That makes two sums per window
// the most that is ever stored, however many rows the table has.
struct Chunks {
  int log_size;
  int windows;
  SortedRows sorted;
  float* sums;

  // About 2 sqrt(positions) to a chunk, so at most 2^16, in at most 2^14 windows. Shorter chunks
  // would store more sums; longer ones would leave SMs idle at the end.
  explicit Chunks(int positions) : log_size(5), sorted{}, sums(nullptr) {
    static_assert(kLeaf == 1 << 5);
    while (positions >> log_size > size() / 4) ++log_size;
    windows = ceil_div(positions, size());
  }

  __host__ __device__ int size() const { return 1 << log_size; }
  int stored_sums() const { return windows > 1 ? 2 * windows : 0; }

  __device__ Chunk first_of_row(int row) const { return chunk_at(row, 0); }

  // Empty if no later chunk begins in the window.
  __device__ Chunk later_in_window(int window) const {
    Chunk chunk = chunk_at(sorted.rows[window << log_size], window << log_size);
    if (chunk.begin == chunk.row_begin) chunk.end = chunk.begin;
    return chunk;
  }

  // Where this thread's columns of the sum of a row's nth chunk are kept: under the window that the
  // chunk begins in, with first chunks after all the later ones.
  template <int N>
  __device__ Pack<float, N>* sum_of(const Gather& gather, int row_begin, int nth,
                                    int64_t table_column) const {
    const int slot = (row_begin >> log_size) + (nth == 0 ? windows : nth);
    return reinterpret_cast<Pack<float, N>*>(sums + slot * gather.table.row_stride + table_column);
  }

 private:
  // The row's first chunk that begins at `entry` or after it.
  __device__ Chunk chunk_at(int row, int entry) const {
    const int row_begin = sorted.offsets[row], row_end = sorted.offsets[row + 1];
    const int begin = entry <= row_begin ? row_begin : entry + ((row_begin - entry) & (size() - 1));
    return {row, row_begin, row_end, begin, min(begin + size(), row_end)};
  }
};

// A thread's waiting subtrees live in shared memory. In local memory the streaming loads would
// evict them, and registers cannot be indexed by level.
template <int N>
__device__ __forceinline__ PairwiseSum<Pack<float, N>> shared_pairwise_sum() {
  extern __shared__ float4 waiting[];
  return {reinterpret_cast<Pack<float, N>*>(waiting) + threadIdx.x, kThreads};
}

// What a block needs for that, to sum up to `values` values. Chunks keeps it under 48 KB.
template <int N>
int shared_bytes(int values) {
  int levels = 0;
  while (1 << levels < values) ++levels;
  return levels * kThreads * sizeof(Pack<float, N>);
}

template <typename T, int N>
__device__ __forceinline__ void round_to_table(const Gather& gather, int row, int64_t column,
                                               const Pack<float, N>& sum) {
  *reinterpret_cast<Pack<T, N>*>(gather.table.at<T>(row, column)) = convert<T>(sum);
}

// Adds `count` of a leaf's terms to `sum`, from term `first` on. Lane i holds term i's position.
template <typename T, int N>
__device__ __forceinline__ void add_terms(Pack<float, N>& sum, const T* column, int64_t row_stride,
                                          int lane_position, int first, int count) {
  Word<T, N> terms[kInFlight] = {};
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const uint32_t position = __shfl_sync(kAllLanes, lane_position, first + i);
    const auto* term = reinterpret_cast<const Word<T, N>*>(column + position * row_stride);
    if (i < count) terms[i] = __ldg(term);
  }
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) sum = sum + widen<T, N>(terms[i]);
}

template <typename T, int N>
__device__ __forceinline__ Pack<float, N> sum_leaf(const T* column, int64_t row_stride,
                                                   int lane_position, int count) {
  Pack<float, N> sum{};
  int first = 0;
#pragma unroll 1
  for (; first + kInFlight <= count; first += kInFlight) {
    add_terms(sum, column, row_stride, lane_position, first, kInFlight);
  }
  if (first < count) add_terms(sum, column, row_stride, lane_position, first, count - first);
  return sum;
}

template <typename T, int N>
__device__ __forceinline__ Pack<float, N> sum_chunk(const T* column, int64_t row_stride,
                                                    const int* positions, int count) {
  const auto lane_position = [&](int leaf) {
    return leaf + lane_id() < count ? __ldg(positions + leaf + lane_id()) : 0;
  };
  auto leaves = shared_pairwise_sum<N>();
  int position = lane_position(0);
  for (int leaf = 0;; leaf += kLeaf) {
    const int next_position = lane_position(leaf + kLeaf);  // Arrives while this leaf is summed.
    const auto sum = sum_leaf<T, N>(column, row_stride, position, min(count - leaf, kLeaf));
    if (leaf + kLeaf >= count) return leaves.finish(sum);
    leaves.push(sum);
    position = next_position;
  }
}

// Tasks: each window's later chunk, then each row's first.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    sum_chunks(const __grid_constant__ Gather gather, const Chunks chunks) {
  const Strip<N, kWarps> strip(gather.width);
  const int64_t row = strip.task - chunks.windows;
  if (row >= gather.index.rows) return;
  const Chunk chunk = row < 0 ? chunks.later_in_window(strip.task) : chunks.first_of_row(row);
  const Matrix& part = gather.parts[blockIdx.y];
  const int count = part.data ? chunk.end - chunk.begin : 0;
  if (row < 0 && count <= 0) return;  // A first chunk stays, to write its row's zeros.

  // Lanes past the row's end read column 0, which spares every load a test.
  const T* column = part.at<T>(0, strip.in_row ? strip.column : 0);
  const auto sum =
      sum_chunk<T, N>(column, part.row_stride, chunks.sorted.positions + chunk.begin, count);
  if (!strip.in_row) return;

  const int64_t table_column = blockIdx.y * gather.width + strip.column;
  if (!part.data || chunk.row_end - chunk.row_begin <= chunks.size()) {
    round_to_table<T>(gather, chunk.row, table_column, sum);
  } else {
    const int nth = (chunk.begin - chunk.row_begin) >> chunks.log_size;
    *chunks.sum_of<N>(gather, chunk.row_begin, nth, table_column) = sum;
  }
}

// Tasks: the windows. The one in which a row's second chunk begins finishes that row.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    fold_chunks(const __grid_constant__ Gather gather, const Chunks chunks) {
  const Strip<N, kWarps> strip(gather.width);
  if (strip.task >= chunks.windows || !strip.in_row || !gather.parts[blockIdx.y].data) return;
  const Chunk chunk = chunks.later_in_window(strip.task);
  if (chunk.begin >= chunk.end || chunk.begin != chunk.row_begin + chunks.size()) return;

  const int64_t table_column = blockIdx.y * gather.width + strip.column;
  const int count = ((chunk.row_end - chunk.row_begin - 1) >> chunks.log_size) + 1;
  auto subtrees = shared_pairwise_sum<N>();
  for (int first = 0;; first += kInFlight) {
    Pack<float, N> sums[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < count) {
        sums[i] = *chunks.sum_of<N>(gather, chunk.row_begin, first + i, table_column);
      }
    }
#pragma unroll
    for (int distance = 1; distance < kInFlight; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kInFlight; i += 2 * distance) sums[i] = sums[i] + sums[i + distance];
    }
    if (first + kInFlight >= count) {
      return round_to_table<T>(gather, chunk.row, table_column, subtrees.finish(sums[0]));
    }
    subtrees.push(sums[0]);
  }
}

}  // namespace samebits::backward
