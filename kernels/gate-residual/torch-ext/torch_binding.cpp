// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include "gate.h"
#include "registration.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "gate_residual";

Gated describe(Operands& operands, const Optional& y, const Tensor& gate, const Optional& table,
               const Optional& choice, bool round_once) {
  operands.choose_by(choice);
  return {operands.dtype, operands.rows, operands.read("y", y),
          operands.modulation("gate", gate, "table", table, round_once), round_once};
}

Tensor forward(Tensor residual, Tensor y, Tensor gate, Optional table, Optional choice,
               bool round_once) {
  Operands operands(kOp, "residual", residual);
  [[maybe_unused]] const Gated job = describe(operands, y, gate, table, choice, round_once);
  const Tensor out = allocate(kOp, y, y.sizes());
#ifdef CUDA_KERNEL
  if (y.is_cuda() && out.numel()) {
    cuda::forward(job, operands.read("residual", residual), batch_to_write(out),
                  OnDevice(y).stream);
  }
#endif
  return out;
}

#ifdef CUDA_KERNEL
std::vector<Tensor> backward(Tensor grad, Optional y, Tensor gate, Optional table, Optional choice,
                             bool round_once, int64_t wanted) {
  Gradients of(kOp, "the gradient", grad, wanted);
  if (!y && wanted > 1) fail(kOp, "y is None; the gate's gradient needs it");
  const Gated job = describe(of, y, gate, table, choice, round_once);
  const GatedGradients grads{of.read("the gradient", grad), of.next(grad), of.next(gate),
                             of.next(table)};
  cuda::backward(job, grads, of.scratch(), OnDevice(grad).stream);
  return of.results;
}
#endif

}  // namespace
}  // namespace samebits

#define GATE "Tensor gate, Tensor? table, Tensor? choice, bool round_once"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("gate_residual(Tensor residual, Tensor y, " GATE ") -> Tensor");
  m.def("gate_residual_empty(Tensor residual, Tensor y, " GATE ") -> Tensor");
  m.def("gate_residual_backward(Tensor grad, Tensor? y, " GATE ", int wanted) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {
  m.impl("gate_residual_empty", TORCH_BOX(&samebits::forward));
}

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("gate_residual", TORCH_BOX(&samebits::forward));
  m.impl("gate_residual_backward", TORCH_BOX(&samebits::backward));
}
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
