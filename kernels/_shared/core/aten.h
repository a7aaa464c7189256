// Calls to torch's own ops, for a CPU path whose bytes depend on torch's math library.
#pragma once

#include "tensor.h"

namespace samebits {

// For an op that returns one tensor. It takes every argument of the schema, defaults too.
template <typename... Arguments>
Tensor aten(const char* op, const Arguments&... arguments) {
  StableIValue stack[] = {torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(op, "", stack, TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

// Of a contiguous copy, since the order of torch's sum follows the layout.
inline Tensor torch_rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  return aten("aten::rms_norm", torch::stable::contiguous(x), weight.sizes(),
              std::optional<Tensor>(weight), std::optional<double>(eps));
}

}  // namespace samebits
