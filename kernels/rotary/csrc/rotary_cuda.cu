// Gives each GPU thread a unit of work, and launches.
#include "rotate.h"
#include "table_gradient.h"
#include "vendor/core/warp.cuh"

namespace samebits::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMaxGridY = 65535;

// One launch does q and k: the first `q_blocks` along grid.x take q. A block is blockDim.y whole
// rows, in the order in which the output lies in memory. grid.y is for rows longer than a block.
template <typename Row>
__global__ void __launch_bounds__(kThreads, 8)
    rotate_rows(const __grid_constant__ Rotation rotation, unsigned q_blocks) {
  const bool is_k = blockIdx.x >= q_blocks;
  const Rotated& tensor = rotation.tensors[is_k];
  const uint32_t index = (blockIdx.x - (is_k ? q_blocks : 0)) * blockDim.y + threadIdx.y;
  if (index >= tensor.rows.count()) return;

  const Row row(rotation, tensor, index);
  const int64_t units = Row::units(rotation, tensor), stride = gridDim.y * blockDim.x;
#pragma unroll 1
  for (int64_t unit = blockIdx.y * blockDim.x + threadIdx.x; unit < units; unit += stride) {
    row.run(unit);
  }
}

template <typename Units>
__global__ void __launch_bounds__(kThreads, 4)
    sum_terms(const __grid_constant__ TableGradient gradient) {
  const int64_t unit = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (unit < Units::count(gradient)) Units::run(gradient, unit);
}

unsigned grid_size(int64_t blocks) {
  if (blocks > INT_MAX) throw BadArgument("the tensors are too large for one launch");
  return blocks;
}

}  // namespace

void run(const Rotation& rotation, void* stream) {
  rotate::dispatch(rotation, [&](auto tag) {
    using Row = typename decltype(tag)::Row;
    const Rotated &q = rotation.tensors[0], &k = rotation.tensors[1];
    const int64_t units = std::max(Row::units(rotation, q), Row::units(rotation, k));
    if (units == 0 || q.rows.count() + k.rows.count() == 0) return;

    const unsigned across = std::min<int64_t>(units, kThreads);
    const dim3 block(across, kThreads / across);
    const unsigned q_blocks = ceil_div(q.rows.count(), block.y);
    const dim3 grid(grid_size(q_blocks + ceil_div(k.rows.count(), block.y)),
                    std::min<int64_t>(ceil_div(units, across), kMaxGridY));
    rotate_rows<Row><<<grid, block, 0, static_cast<cudaStream_t>(stream)>>>(rotation, q_blocks);
    check_launch("rotate_rows");
  });
}

void run(const TableGradient& gradient, void* stream) {
  table_gradient::dispatch(gradient, [&](auto units) {
    using Units = decltype(units);
    const unsigned blocks = grid_size(ceil_div(Units::count(gradient), kThreads));
    if (blocks == 0) return;
    sum_terms<Units><<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(gradient);
    check_launch("sum_terms");
  });
}

}  // namespace samebits::cuda
