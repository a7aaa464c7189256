// Checks the arguments, allocates the results, and registers the ops with torch.
#include "gate.h"
#include "registration.h"
#include "vendor/core/library.h"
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

Optional forward(Tensor residual, Tensor y, Tensor gate, Optional table, Optional choice,
                 bool round_once) {
  Operands operands(kOp, "residual", residual);
  const Gated job = describe(operands, y, gate, table, choice, round_once);
  if (!is_row_major(residual)) return std::nullopt;  // The first term lays out torch's sum.
  const Batch added = operands.read("residual", residual);
  const Tensor out = allocate(kOp, y, y.sizes());
  if constexpr (kHasCuda) {
    if (y.is_cuda() && out.numel())
      cuda::forward(job, added, rows_to_write(out), OnDevice(y).stream);
  }
  return out;
}

std::vector<Tensor> backward(Tensor grad, Optional y, Tensor gate, Optional table, Optional choice,
                             bool round_once, int64_t wanted) {
  Operands operands(kOp, "the gradient", grad);
  if (!y && wanted > 1) fail(kOp, "y is None; the gate's gradient needs it");
  const Gated job = describe(operands, y, gate, table, choice, round_once);
  Gradients of(operands, wanted);
  const GatedGradients grads{operands.read("the gradient", grad), of.next(grad), of.next(gate),
                             of.next(table)};
  if constexpr (kHasCuda) cuda::backward(job, grads, of.scratch(), OnDevice(grad).stream);
  return of.results;
}

void define(const Library& library) {
  const std::string gate = "Tensor gate, Tensor? table, Tensor? choice, bool round_once";
  library.forward<forward>(kOp, "Tensor residual, Tensor y, " + gate);
  library.backward<backward>(kOp, "Tensor grad, Tensor? y, " + gate);
  library.limit("COLUMNS", kColumns);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
