// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "gate.h"
#include "registration.h"
#include "vendor/rows/table_checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "gate_residual";

Gated describe(const Leading& y, const Tensor& gate, const Tensor& indices) {
  const int64_t rows = Leading::length(gate, 0);
  const Batch table = y.checked("gate", gate, {rows, y.tensor.size(2)});
  return {y.dtype, y.tensor.size(0), checked_indices(y, indices, rows), batch_to_read(y.tensor),
          table};
}

Tensor forward(Tensor residual, Tensor y, Tensor gate, Tensor indices) {
  const Leading leading(kOp, "y", y, 3, kSequenceAxes);
  const Batch added = leading.checked("residual", residual, y.sizes());
  const Gated gated = describe(leading, gate, indices);
  const Tensor out = allocate(kOp, y, y.sizes());
  if (nothing_to_compute(out)) return out;

#ifdef CUDA_KERNEL
  if (y.is_cuda()) {
    cuda::forward(gated, added, batch_to_write(out), OnDevice(y).stream);
    return out;
  }
#endif
  cpu::forward(gated, added, batch_to_write(out));
  return out;
}

std::tuple<Tensor, Tensor> backward(Tensor grad, Tensor y, Tensor gate, Tensor indices) {
  const Leading leading(kOp, "y", y, 3, kSequenceAxes);
  const Gated gated = describe(leading, gate, indices);
  const Tensor y_grad = allocate(kOp, y, y.sizes()), gate_grad = allocate(kOp, y, gate.sizes());
  const GatedGradients grads{leading.checked("the gradient", grad, y.sizes()),
                             batch_to_write(y_grad), batch_to_write(gate_grad)};
  if (gate.numel() == 0) return {y_grad, gate_grad};

#ifdef CUDA_KERNEL
  if (y.is_cuda()) {
    const Tensor scratch = allocate(kOp, y, {cuda::scratch_bytes(gated)}, ScalarType::Byte);
    cuda::backward(gated, grads, scratch.mutable_data_ptr(), OnDevice(y).stream);
    return {y_grad, gate_grad};
  }
#endif
  cpu::backward(gated, grads);
  return {y_grad, gate_grad};
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("gate_residual", TORCH_BOX(&forward));
  library.impl("gate_residual_backward", TORCH_BOX(&backward));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("gate_residual(Tensor residual, Tensor y, Tensor gate, Tensor indices) -> Tensor");
  m.def(
      "gate_residual_backward(Tensor grad, Tensor y, Tensor gate, Tensor indices) -> (Tensor, "
      "Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
