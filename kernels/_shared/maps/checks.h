// Checks the arguments of an op on feature maps, which are tensors of (samples, channels, ...).
#pragma once

#include "../core/tensor.h"

namespace samebits {

using Optional = std::optional<Tensor>;

// Checks each other argument against x.
struct MapChecks {
  const char* op;
  const Tensor& x;
  Dtype dtype;

  MapChecks(const char* op, const Tensor& x) : op(op), x(x) {
    require_tensor(op, "x", x);
    dtype = floating_dtype(op, "x", x);
    if (x.dim() < 2) fail(op, "x has shape ", shape_name(x.sizes()), "; expected (N, C, ...)");
  }

  void require(const char* name, const Optional& tensor, Sizes shape) const {
    if (!tensor) return;
    require_same_device(op, name, *tensor, "x", x);
    if (tensor->scalar_type() != x.scalar_type()) {
      fail(op, name, " has dtype ", dtype_name(*tensor), "; expected ", dtype_name(x), ", like x");
    }
    if (!tensor->sizes().equals(shape)) {
      fail(op, name, " has shape ", shape_name(tensor->sizes()), "; expected ", shape_name(shape));
    }
  }

  void require_vector(const char* name, const Optional& tensor) const {
    require(name, tensor, {x.size(1)});
  }

  // The terms of (x + bias) + (residual + residual_bias).
  void require_sum(const Optional& bias, const Optional& residual,
                   const Optional& residual_bias) const {
    require_vector("bias", bias);
    require("residual", residual, x.sizes());
    require_vector("residual_bias", residual_bias);
    if (residual_bias && !residual) fail(op, "residual_bias needs a residual");
  }
};

inline void* data_of(const Optional& tensor) {
  return tensor ? const_cast<void*>(tensor->const_data_ptr()) : nullptr;
}

inline bool is_contiguous(const Optional& tensor) { return !tensor || tensor->is_contiguous(); }

// Those of maps whose pixels follow each other at a distance of `pitch`, with the channels last.
inline std::vector<int64_t> strides_by_pixel(Sizes shape, int64_t pitch) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (axis != 1) strides[axis] = pitch, pitch *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

inline bool has_pitch(const Tensor& maps, int64_t pitch) {
  const std::vector<int64_t> strides = strides_by_pixel(maps.sizes(), pitch);
  for (int64_t axis = 0; axis < maps.dim(); ++axis) {
    if (maps.size(axis) > 1 && maps.stride(axis) != strides[axis]) return false;
  }
  return true;
}

}  // namespace samebits
