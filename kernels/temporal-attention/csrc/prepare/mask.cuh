// Lays a mask out for the kernels. A block takes a tile of keys.
#pragma once

#include "../temporal.h"
#include "../vendor/attention/grid.cuh"

namespace samebits::prepare {

__global__ void __launch_bounds__(kTileRows)
    sort_mask(const Shape shape, const GivenMask given, float* entries, bool* has_entries) {
  const Place place = Place::of(shape, parts(shape.keys, kTileRows));
  const int key = place.part * kTileRows + threadIdx.x;
  const float* head =
      given.data + place.batch * given.batch_stride + place.head * given.head_stride;
  const float entry = key < shape.keys ? head[key * given.key_stride] * kLog2e : 0;
  entries[int64_t{blockIdx.x} * kTileRows + threadIdx.x] =
      entry < float{Curve::kLowest} ? -INFINITY : entry;
  const bool any = __syncthreads_or(entry != 0);
  if (threadIdx.x == 0) has_entries[blockIdx.x] = any;
}

// Whether a row of k or v exists, and is not hidden.
SAMEBITS_DEVICE bool is_seen(const Job& job, const Place& place, int key) {
  const int keys = job.shape.keys;
  const int64_t first = place.flat * parts(keys, kTileRows) * kTileRows;
  return key < keys && (!job.mask.entries || job.mask.entries[first + key] != -INFINITY);
}

}  // namespace samebits::prepare
