// From tensors to Batches, and the checks that ops on them have in common.
#pragma once

#include "../core/tensor.h"
#include "batch.h"

namespace samebits {

// Describes a tensor of one to three axes.
inline Batch batch_to_read(const Tensor& tensor) {
  const int64_t rank = tensor.dim();
  const auto stride = [&](int64_t axis) {
    return axis >= 0 && tensor.size(axis) > 1 ? tensor.stride(axis) : 0;
  };
  return {const_cast<void*>(tensor.const_data_ptr()), stride(rank - 3), stride(rank - 2),
          tensor.stride(rank - 1), tensor.size(rank - 1)};
}

inline Batch batch_to_write(const Tensor& tensor) {
  void* data = tensor.mutable_data_ptr();
  Batch batch = batch_to_read(tensor);
  batch.data = data;
  return batch;
}

// The argument that sets an op's dtype and device, and that the others must be like.
struct Leading {
  const char* op;
  const char* name;
  Tensor tensor;
  Dtype dtype;

  // `axes` names its axes, as in "(batch, positions, width)".
  Leading(const char* op, const char* name, const Tensor& tensor, int rank, const char* axes)
      : op(op), name(name), tensor(tensor) {
    require_tensor(op, name, tensor);
    if (tensor.dim() != rank) {
      fail(op, name, " has shape ", shape_name(tensor.sizes()), "; expected ", axes);
    }
    dtype = floating_dtype(op, name, tensor);
  }

  void require(const char* other_name, const Tensor& other, Sizes sizes) const {
    require_same_device(op, other_name, other, name, tensor);
    if (other.scalar_type() != tensor.scalar_type()) {
      fail(op, other_name, " has dtype ", dtype_name(other), "; expected ", dtype_name(tensor),
           ", like ", name);
    }
    if (!other.sizes().equals(sizes)) {
      fail(op, other_name, " has shape ", shape_name(other.sizes()), "; expected ",
           shape_name(sizes));
    }
  }

  Batch checked(const char* other_name, const Tensor& other, Sizes sizes) const {
    require(other_name, other, sizes);
    return batch_to_read(other);
  }

  // The length of an argument's axis that may be any, for use in `sizes`.
  static int64_t length(const Tensor& other, int64_t axis) {
    return other.defined() && other.dim() > axis ? other.size(axis) : 1;
  }
};

}  // namespace samebits
