// Copies between global and shared memory by Hopper's tensor memory accelerator.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "pipeline.cuh"

namespace samebits::hopper {

// Which matrix of a stack with two outer axes.
struct Index {
  int inner, outer;
};

// Describes such a stack as bytes, in boxes of one panel of `box_rows`. The axes are a row's bytes,
// the rows, and then Index's.
inline CUtensorMap tensor_map(void* data, const cuuint64_t (&sizes)[4],
                              const cuuint64_t (&strides)[3], cuuint32_t box_rows) {
  // Through the runtime, so that the library loads on a machine with no driver.
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    if (!function) throw std::runtime_error("this CUDA driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint32_t box[] = {kPanelBytes, box_rows, 1, 1}, steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, data, sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result));
  }
  return map;
}

SAMEBITS_DEVICE void load_box(void* to, const CUtensorMap& map, const int32_t (&at)[4],
                              Barrier& barrier, bool to_pair) {
  if (to_pair) {
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &map, at, &barrier.state,
                              uint16_t{0b11});
  } else {
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &map, at, &barrier.state);
  }
}

// Copies a box's rows, from `first` on, to a tile's rows from `row` on. Rows past the end arrive as
// zeros. With `to_pair` they go to both thread blocks of the cluster.
template <typename T, int kRows, int kColumns>
SAMEBITS_DEVICE void load_rows(Tile<T, kRows, kColumns>& tile, int row, const CUtensorMap& map,
                               Index index, int first, Barrier& barrier, bool to_pair = false) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    load_box(tile.bytes[panel][row], map, {panel * kPanelBytes, first, index.inner, index.outer},
             barrier, to_pair);
  }
}

// The same for a tile of one panel, which begins at any `byte` of the rows of one matrix.
template <typename T, int kRows, int kColumns>
SAMEBITS_DEVICE void load_panel(Tile<T, kRows, kColumns>& tile, int row, const CUtensorMap& map,
                                int byte, int first, Barrier& barrier, bool to_pair = false) {
  static_assert(Tile<T, kRows, kColumns>::kPanels == 1);
  load_box(tile.bytes[0][row], map, {byte, first, 0, 0}, barrier, to_pair);
}

// The other way. Rows past the end are left out.
template <typename T, int kRows, int kColumns>
SAMEBITS_DEVICE void store_rows(const Tile<T, kRows, kColumns>& tile, int row,
                                const CUtensorMap& map, Index index, int first) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    const int32_t at[] = {panel * kPanelBytes, first, index.inner, index.outer};
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, at,
                              tile.bytes[panel][row]);
  }
  ptx::cp_async_bulk_commit_group();
}

template <typename Value>
SAMEBITS_DEVICE void load_value(Value& to, const Value& from, Barrier& barrier) {
  static_assert(sizeof(Value) % 16 == 0 && alignof(Value) >= 16);
  ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, &to, &from, uint32_t{sizeof(Value)},
                     &barrier.state);
}

// For a value made of floats. With `add`, each is added to the one in global memory.
template <typename Value>
SAMEBITS_DEVICE void store_floats(Value& to, const Value& from, bool add) {
  static_assert(sizeof(Value) % 16 == 0 && alignof(Value) >= 16);
  if (add) {
    ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add,
                              reinterpret_cast<float*>(&to), reinterpret_cast<const float*>(&from),
                              sizeof(Value));
  } else {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, &to, &from, uint32_t{sizeof(Value)});
  }
  ptx::cp_async_bulk_commit_group();
}

// Until this thread's stores have read their shared memory, and until they have landed.
SAMEBITS_DEVICE void await_store_reads() { ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{}); }
SAMEBITS_DEVICE void await_stores() { ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{}); }

}  // namespace samebits::hopper
