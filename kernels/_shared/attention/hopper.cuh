// What the forward and the backward on Hopper have in common: how TMA sees a tensor of heads.
#pragma once

#include "../tiles/tma.cuh"
#include "../tiles/wgmma.cuh"
#include "grid.cuh"

namespace samebits::hopper {

static_assert(kTileRows == kConsumers * kGroupRows && kBlock == kGroupRows);

template <typename T>
CUtensorMap map_of(const Heads& x, const Shape& shape, int rows, int box_rows = kBlock) {
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  return tensor_map(
      x.data, {shape.head_size * sizeof(T), wide(rows), wide(shape.heads), wide(shape.batches)},
      {wide(x.row_stride), wide(x.head_stride), wide(x.batch_stride)}, box_rows);
}

SAMEBITS_DEVICE Index index_of(const Place& place) { return {place.head, place.batch}; }

inline bool has_wgmma() { return current_device_has(cudaDevAttrComputeCapabilityMajor) == 9; }

// The driver's functions need a context, which a new thread, such as autograd's, may not have yet.
inline void bind_context() {
  int device = 0;
  cudaGetDevice(&device);
  cudaSetDevice(device);
}

}  // namespace samebits::hopper
