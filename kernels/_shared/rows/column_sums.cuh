// Gradients that are sums over rows, with no atomics and in an order that the shapes alone decide.
//
// Each sample's positions are cut into windows. A block of a fused backward takes the rows of one
// window that have one choice, and leaves their Wide sums in a slot of its own. One more launch
// then adds up the slots, and rounds once.
#pragma once

#include <algorithm>

#include "../core/warp.cuh"
#include "modulation.h"

namespace samebits {

struct Window {
  int batch, choice, begin, end;

  // The first of its positions from `position` on, or `end`.
  __device__ __forceinline__ int from(const Rows& rows, int position) const {
    while (position < end && rows.choice_of({batch, position}) != choice) ++position;
    return position;
  }
};

struct RowWindows {
  static constexpr int kShortest = 16;  // With fewer rows, the slots would outweigh the gradient.

  int length, per_sample;
  int64_t slots;

  // About `count` of them, which must be enough to fill the GPU.
  RowWindows(const Rows& rows, int64_t count)
      : length(std::max<int64_t>(kShortest, ceil_div(rows.count(), count))),
        per_sample(ceil_div(rows.positions, length)),
        slots(rows.batches * rows.choices * per_sample) {
    if (slots > INT_MAX) throw BadArgument("the tensors are too large for one launch");
  }

  // The slots of one sample and choice are neighbours.
  __device__ __forceinline__ Window at(const Rows& rows, unsigned slot) const {
    const unsigned vector = slot / per_sample;
    const int begin = slot % per_sample * length;
    return {static_cast<int>(vector / rows.choices), static_cast<int>(vector % rows.choices), begin,
            begin + min(length, static_cast<int>(rows.positions) - begin)};
  }
};

namespace column_sums {

constexpr int kSlices = 16;
constexpr int kMaxJobs = 6;

// out[r] = the sum of the r-th `count` slots
struct Job {
  const void* slots;
  Batch out;
  int64_t rows, count;
  bool to_float;
};

struct Jobs {
  Job of[kMaxJobs];
};

// grid.y is the job. A block takes a warp's width of one row. Its warps take that row's slots in
// turn, and are then added in order.
template <typename T>
__global__ void __launch_bounds__(kSlices* kWarp) add_up(const __grid_constant__ Jobs jobs) {
  using W = Wide<T>;
  __shared__ W slices[kSlices][kWarp];
  const Job& job = jobs.of[blockIdx.y];
  const int64_t width = job.out.width;
  const unsigned strips = ceil_div(width, kWarp);
  const int64_t row = blockIdx.x / strips, column = blockIdx.x % strips * kWarp + lane_id();
  if (row >= job.rows) return;

  const int slice = threadIdx.x / kWarp;
  const W* first = static_cast<const W*>(job.slots) + row * job.count * width + column;
  W sum = 0;
  if (column < width) {
#pragma unroll 8
    for (int64_t slot = slice; slot < job.count; slot += kSlices) sum += first[slot * width];
  }
  slices[slice][lane_id()] = sum;
  __syncthreads();
  if (slice > 0 || column >= width) return;
  for (int other = 1; other < kSlices; ++other) sum += slices[other][lane_id()];
  if (job.to_float) {
    static_cast<float*>(job.out.data)[row * width + column] = sum;
  } else {
    static_cast<T*>(job.out.data)[row * width + column] = static_cast<T>(sum);
  }
}

}  // namespace column_sums

// Hands out slots before a fused backward is launched, and adds them up after it.
template <typename T, typename A = T>
class ColumnSums {
 public:
  ColumnSums(const Rows& rows, const RowWindows& windows, int64_t width, const Allocate& allocate)
      : vectors_(rows.batches * rows.choices), windows_(windows), width_(width), new_(allocate) {}

  // For two contiguous gradients, of which either may have no data. `total` is of A, and sums all
  // rows; if it is narrower than they are, it sums their heads too. `per_vector` is of T, and has a
  // row for each sample and choice. The slots have no data if there is nothing to sum.
  Batch slots_for(const Batch& total, const Batch& per_vector = {}) {
    if (!total.data && !per_vector.data) return {};
    void* slots = new_(windows_.slots * width_ * sizeof(Wide<T>));
    if (total.data) {
      add({slots, total, 1, windows_.slots * (width_ / total.width), std::is_same_v<A, float>});
    }
    if (per_vector.data) add({slots, per_vector, vectors_, windows_.per_sample, false});
    return slots_at(slots, width_);
  }

  void add_up(cudaStream_t stream) const {
    if (count_ == 0) return;
    if (blocks_ > INT_MAX) throw BadArgument("the tensors are too large for one launch");
    column_sums::add_up<T>
        <<<dim3(blocks_, count_), column_sums::kSlices * kWarp, 0, stream>>>(jobs_);
  }

 private:
  void add(const column_sums::Job& job) {
    jobs_.of[count_++] = job;
    blocks_ = std::max(blocks_, job.rows * ceil_div(job.out.width, kWarp));
  }

  int64_t vectors_;
  RowWindows windows_;
  int64_t width_, blocks_ = 0;
  const Allocate& new_;
  column_sums::Jobs jobs_{};
  int count_ = 0;
};

}  // namespace samebits
