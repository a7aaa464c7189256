// From index tensors to a RowIndex, and the range check on the host.
#pragma once

#include "../core/tensor.h"
#include "row_index.h"

namespace samebits {

// The index arguments of an op, under the names that its caller knows them by.
struct IndexArguments {
  const char* op;
  Tensor indices;
  std::optional<Tensor> tags;

  const char* indices_name() const { return tags ? "timestep_indices" : "indices"; }

  // Checks everything but the values. `like` is the argument that sets the device.
  RowIndex describe(int64_t rows, const char* like_name, const Tensor& like) const {
    require_same_device(op, indices_name(), indices, like_name, like);
    if (tags) require_same_device(op, "token_tags", *tags, like_name, like);
    return describe(rows);
  }

  // Throws for the first value out of range. For CUDA tensors this waits for the stream.
  void require_in_range(int64_t rows) const {
    const auto to_cpu = [](const Tensor& tensor) {
      const torch::stable::Device cpu(torch::headeronly::DeviceType::CPU);
      return tensor.is_cpu() ? tensor : torch::stable::to(tensor, cpu);
    };
    const IndexArguments on_cpu{op, to_cpu(indices),
                                tags ? std::optional(to_cpu(*tags)) : std::nullopt};
    const RowIndex index = on_cpu.describe(rows);
    for (int s = 0; s < index.positions; ++s) {
      if (index.row(s) != RowIndex::kOutOfRange) continue;
      if (index.indices[s] < 0 || index.indices[s] >= index.index_limit()) {
        fail<std::out_of_range>(op, indices_name(), "[", s, "] is ", index.indices[s],
                                "; expected at least 0 and less than ", index.index_limit(),
                                ", the table's number of ", tags ? "timesteps" : "rows");
      }
      fail<std::out_of_range>(op, "token_tags[", s, "] is ", index.tags[s],
                              "; expected 0 (video), 1 (text) or 2 (audio)");
    }
  }

 private:
  IndexVector vector(const char* name, const Tensor& tensor) const {
    if (tensor.dim() != 1) {
      fail(op, name, " has shape ", shape_name(tensor.sizes()), "; expected one dimension");
    }
    const ScalarType dtype = tensor.scalar_type();
    if (dtype != ScalarType::Int && dtype != ScalarType::Long) {
      fail(op, name, " has dtype ", dtype_name(tensor), "; expected int32 or int64");
    }
    return {tensor.const_data_ptr(), tensor.stride(0), dtype == ScalarType::Long};
  }

  RowIndex describe(int64_t rows) const {
    RowIndex index{vector(indices_name(), indices), {}, tags.has_value()};
    const int64_t positions = indices.size(0);
    if (tags) {
      index.tags = vector("token_tags", *tags);
      if (tags->size(0) != positions) {
        fail(op, "token_tags has ", tags->size(0), " entries; expected ", positions, ", like ",
             indices_name());
      }
      if (rows % kModalities != 0) {
        fail(op, "table has ", rows, " rows; expected 3 per timestep (video, text, audio)");
      }
    }
    if (positions > RowIndex::kMaxCount || rows < 0 || rows > RowIndex::kMaxCount) {
      fail(op, "got ", positions, " indices into ", rows, " rows; expected at most 2^30 of each");
    }
    index.positions = positions;
    index.rows = rows;
    return index;
  }
};

}  // namespace samebits
