// Checks the arguments, allocates the results, and registers the ops with torch.
#include "gate.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"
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

Optional forward(Tensor residual, Tensor y, Tensor gate, Tensor indices) {
  const Leading leading(kOp, "y", flattened(y, 3), 3, kSequenceAxes);
  leading.require("residual", residual, y.sizes());
  const Gated gated = describe(leading, gate, indices);
  if (!is_row_major(residual)) return std::nullopt;  // The first term lays out torch's sum.
  const Tensor added = flattened(residual, 3), out = allocate(kOp, y, y.sizes());
  if constexpr (kHasCuda) {
    if (y.is_cuda() && out.numel())
      cuda::forward(gated, batch_to_read(added), rows_to_write(out), OnDevice(y).stream);
  }
  return out;
}

std::vector<Tensor> backward(Tensor grad, Tensor y, Tensor gate, Tensor indices, int64_t wanted) {
  const Leading leading(kOp, "y", flattened(y, 3), 3, kSequenceAxes);
  const Gated gated = describe(leading, gate, indices);
  leading.require("the gradient", grad, y.sizes());
  const Tensor rows = flattened(grad, 3);
  Gradients of(leading, wanted);
  const GatedGradients grads{batch_to_read(rows), of.next_or_scratch(y), of.next_or_scratch(gate)};
  if constexpr (kHasCuda) {
    if (gate.numel()) cuda::backward(gated, grads, of.scratch(), OnDevice(y).stream);
  }
  return of.results;
}

void define(const Library& library) {
  library.forward<forward>(kOp, "Tensor residual, Tensor y, Tensor gate, Tensor indices");
  library.backward<backward>(kOp, "Tensor grad, Tensor y, Tensor gate, Tensor indices");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
