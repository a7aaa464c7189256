// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "modulate.h"
#include "registration.h"
#include "vendor/core/aten.h"
#include "vendor/rows/table_checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "norm_modulate";

Modulated describe(const Leading& x, const Tensor& weight, const Tensor& scale,
                   const Tensor& indices, double eps) {
  const int64_t rows = Leading::length(scale, 0), width = x.tensor.size(2);
  if (width < 1 || width > kMaxWidth)
    fail(kOp, "x has ", width, " columns; expected 1 to ", kMaxWidth);
  const Batch weights = x.checked("weight", weight, {width});
  const Batch scales = x.checked("scale", scale, {rows, width});
  const RowIndex index = checked_indices(x, indices, rows);
  return {x.dtype, x.tensor.size(0), index, batch_to_read(x.tensor), weights, scales, float(eps)};
}

Tensor forward(Tensor x, Tensor weight, Tensor shift, Tensor scale, Tensor indices, double eps) {
  const Leading leading(kOp, "x", x, 3, kSequenceAxes);
  const Modulated job = describe(leading, weight, scale, indices, eps);
  const Batch shifts = leading.checked("shift", shift, scale.sizes());
  if (nothing_to_compute(x)) return allocate(kOp, x, x.sizes());

#ifdef CUDA_KERNEL
  if (x.is_cuda()) {
    const Tensor out = allocate(kOp, x, x.sizes());
    cuda::forward(job, shifts, batch_to_write(out), OnDevice(x).stream);
    return out;
  }
#endif
  const Tensor out = torch_rms_norm(x, weight, eps);
  cpu::modulate_in_place(job, shifts, batch_to_write(out));
  return out;
}

// The gradients of x, weight, shift and scale.
auto backward(Tensor grad, Tensor x, Tensor weight, Tensor scale, Tensor indices, double eps) {
  const Leading leading(kOp, "x", x, 3, kSequenceAxes);
  const Modulated job = describe(leading, weight, scale, indices, eps);
  const auto like = [&](const Tensor& tensor) { return allocate(kOp, x, tensor.sizes()); };
  const auto results = std::make_tuple(like(x), like(weight), like(scale), like(scale));
  const auto& [of_x, of_weight, of_shift, of_scale] = results;
  const ModulatedGradients grads{leading.checked("the gradient", grad, x.sizes()),
                                 batch_to_write(of_x), batch_to_write(of_weight),
                                 batch_to_write(of_shift), batch_to_write(of_scale)};

#ifdef CUDA_KERNEL
  if (x.is_cuda()) {
    const Tensor scratch = allocate(kOp, x, {cuda::scratch_bytes(job)}, ScalarType::Byte);
    cuda::backward(job, grads, scratch.mutable_data_ptr(), OnDevice(x).stream);
    return results;
  }
#endif
  cpu::backward(job, grads);
  return results;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("norm_modulate", TORCH_BOX(&forward));
  library.impl("norm_modulate_backward", TORCH_BOX(&backward));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def(
      "norm_modulate(Tensor x, Tensor weight, Tensor shift, Tensor scale, Tensor indices, float "
      "eps) -> Tensor");
  m.def(
      "norm_modulate_backward(Tensor grad, Tensor x, Tensor weight, Tensor scale, Tensor indices, "
      "float eps) -> (Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
