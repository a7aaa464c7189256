// Torch tensors on the stable ABI: checking them, making them, and handing them to kernels.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "scalar.h"

namespace samebits {

using torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// Python sees BadArgument as ValueError and std::out_of_range as IndexError.
template <typename Error = BadArgument, typename... Parts>
[[noreturn]] void fail(const char* op, const Parts&... parts) {
  std::ostringstream message;
  ((message << op << ": ") << ... << parts);
  throw Error(message.str());
}

inline std::string shape_name(Sizes sizes) {
  std::string name = "(";
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    name += (axis ? ", " : "") + std::to_string(sizes[axis]);
  }
  return name + (sizes.size() == 1 ? ",)" : ")");
}

inline std::string device_name(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another kind of device";
}

// A meta tensor has a shape and no memory. An op checks it, allocates its results, and returns.
inline bool is_meta(const Tensor& tensor) { return !tensor.is_cuda() && !tensor.is_cpu(); }

inline bool nothing_to_compute(const Tensor& out) { return out.numel() == 0 || is_meta(out); }

inline const char* dtype_name(const Tensor& tensor) {
  return torch::headeronly::toString(tensor.scalar_type());
}

inline void require_tensor(const char* op, const char* name, const Tensor& tensor) {
  if (!tensor.defined()) fail(op, name, " is None; expected a tensor");
}

inline void require_same_device(const char* op, const char* name, const Tensor& tensor,
                                const char* other_name, const Tensor& other) {
  require_tensor(op, name, tensor);
  if (tensor.device() == other.device()) return;
  fail(op, name, " is on ", device_name(tensor), "; expected ", device_name(other), ", like ",
       other_name);
}

inline Dtype floating_dtype(const char* op, const char* name, const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::BFloat16:
      return Dtype::kBFloat16;
    case ScalarType::Half:
      return Dtype::kFloat16;
    case ScalarType::Float:
      return Dtype::kFloat32;
    default:
      fail(op, name, " has dtype ", dtype_name(tensor), "; expected bfloat16, float16 or float32");
  }
}

inline Matrix matrix_to_read(const Tensor& tensor) {
  return {const_cast<void*>(tensor.const_data_ptr()), tensor.stride(0), tensor.stride(1)};
}

inline Matrix matrix_to_write(const Tensor& tensor) {
  return {tensor.mutable_data_ptr(), tensor.stride(0), tensor.stride(1)};
}

// An uninitialised tensor on the device of `like`. It avoids the boxed new_empty, which looks the
// operator up by name on every call. The stable ABI turns torch's OutOfMemoryError into a bare
// error code, so the message says it again in the words that callers who retry with less look for.
inline Tensor allocate_strided(const char* op, const Tensor& like, Sizes sizes, Sizes strides,
                               ScalarType dtype) {
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
  int32_t device_type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), code, device_type,
                               like.get_device_index(), &handle)) {
    fail<std::runtime_error>(op, like.is_cuda() ? "CUDA" : "CPU",
                             " out of memory. Could not allocate ", shape_name(sizes),
                             "; if the cause was another, torch has just logged it");
  }
  return Tensor(handle);
}

// The same, contiguous, and by default of the dtype of `like`.
inline Tensor allocate(const char* op, const Tensor& like, Sizes sizes,
                       std::optional<ScalarType> dtype = std::nullopt) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(sizes[axis], 1);
  }
  return allocate_strided(op, like, sizes, strides, dtype ? *dtype : like.scalar_type());
}

#ifdef CUDA_KERNEL
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;  // A launch under `if constexpr (kHasCuda)` is then not linked.
#endif

// Makes a tensor's GPU the current one while it lives, and has torch's current stream there.
struct OnDevice {
  torch::stable::accelerator::DeviceGuard guard;
  void* stream = nullptr;

  explicit OnDevice(const Tensor& tensor) : guard(tensor.get_device_index()) {
#ifdef CUDA_KERNEL
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
#endif
  }
};

}  // namespace samebits
