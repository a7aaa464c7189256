// Checks the arguments, allocates the results, and registers the ops with torch.
#include "activation.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "gated_activation";

Activated describe(Operands& x, const Optional& value, int64_t activation) {
  return {x.dtype, x.rows, x.read("x", x.tensor), x.read("value", value),
          x.option("activation", activation, Activation::kGeluTanh)};
}

Optional forward(Tensor x, Optional value, Optional prefix, int64_t activation) {
  Operands operands(kOp, "x", x);
  const Activated job = describe(operands, value, activation);
  const int64_t before = prefix ? Leading::length(*prefix, 2) : 0;
  const Batch first = operands.read("prefix", prefix, {x.size(0), x.size(1), before});
  if (prefix) operands.require_width("prefix", before);
  if (!prefix && !is_row_major(x)) return std::nullopt;  // torch.cat's result is contiguous.
  const Tensor out = allocate(kOp, x, {x.size(0), x.size(1), before + x.size(2)});
  if constexpr (kHasCuda) {
    if (x.is_cuda() && out.numel())
      cuda::forward(job, first, rows_to_write(out), OnDevice(x).stream);
  }
  return out;
}

// `grad` has none of the prefix's columns.
std::vector<Tensor> backward(Tensor grad, Tensor x, Optional value, int64_t activation,
                             int64_t wanted) {
  Operands operands(kOp, "x", x);
  const Activated job = describe(operands, value, activation);
  Gradients of(operands, wanted);
  const ActivatedGradients grads{operands.read("the gradient", grad), of.next(x), of.next(value)};
  if constexpr (kHasCuda) {
    if (x.numel()) cuda::backward(job, grads, OnDevice(x).stream);
  }
  return of.results;
}

void define(const Library& library) {
  library.forward<forward>(kOp, "Tensor x, Tensor? value, Tensor? prefix, int activation");
  library.backward<backward>(kOp, "Tensor grad, Tensor x, Tensor? value, int activation");
  library.limit("COLUMNS", kColumns);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
