// Checks the arguments, allocates the results, and registers the ops with torch.
#include "modulate.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"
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

Optional forward(Tensor x, Tensor weight, Tensor shift, Tensor scale, Tensor indices, double eps) {
  const Leading leading(kOp, "x", flattened(x, 3), 3, kSequenceAxes);
  const Modulated job = describe(leading, weight, scale, indices, eps);
  const Batch shifts = leading.checked("shift", shift, scale.sizes());
  if (!rms_norm_has_our_order(x, weight)) return std::nullopt;
  const Tensor out = allocate(kOp, x, x.sizes());
  if constexpr (kHasCuda) {
    if (x.is_cuda() && out.numel())
      cuda::forward(job, shifts, rows_to_write(out), OnDevice(x).stream);
  }
  return out;
}

// Only the shape of `shift` counts.
std::vector<Tensor> backward(Tensor grad, Tensor x, Tensor weight, Tensor shift, Tensor scale,
                             Tensor indices, double eps, int64_t wanted) {
  const Leading leading(kOp, "x", flattened(x, 3), 3, kSequenceAxes);
  const Modulated job = describe(leading, weight, scale, indices, eps);
  leading.require("shift", shift, scale.sizes());
  leading.require("the gradient", grad, x.sizes());
  const Tensor rows = flattened(grad, 3);
  Gradients of(leading, wanted);
  const ModulatedGradients grads{batch_to_read(rows), of.next_or_scratch(x),
                                 of.next_or_scratch(weight), of.next_or_scratch(shift),
                                 of.next_or_scratch(scale)};
  if constexpr (kHasCuda) cuda::backward(job, grads, of.scratch(), OnDevice(x).stream);
  return of.results;
}

void define(const Library& library) {
  const std::string arguments =
      "Tensor x, Tensor weight, Tensor shift, Tensor scale, Tensor indices, float eps";
  library.forward<forward>(kOp, arguments);
  library.backward<backward>(kOp, "Tensor grad, " + arguments);
  library.limit("COLUMNS", kGroup);
  library.limit("MAX_WIDTH", kMaxWidth);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
