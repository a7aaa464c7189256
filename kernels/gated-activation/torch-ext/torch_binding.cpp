// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include "activation.h"
#include "registration.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "gated_activation";

Activated describe(Operands& x, const Optional& value, int64_t activation) {
  return {x.dtype, x.rows, x.read("x", x.tensor), x.read("value", value),
          x.option("activation", activation, Activation::kGeluTanh)};
}

Tensor forward(Tensor x, Optional value, Optional prefix, int64_t activation) {
  Operands operands(kOp, "x", x);
  [[maybe_unused]] const Activated job = describe(operands, value, activation);
  const int64_t before = prefix ? Leading::length(*prefix, 2) : 0;
  [[maybe_unused]] const Batch first =
      operands.read("prefix", prefix, {x.size(0), x.size(1), before});
  if (prefix) operands.require_width("prefix", before);
  const Tensor out = allocate(kOp, x, {x.size(0), x.size(1), before + x.size(2)});
#ifdef CUDA_KERNEL
  if (x.is_cuda() && out.numel())
    cuda::forward(job, first, batch_to_write(out), OnDevice(x).stream);
#endif
  return out;
}

#ifdef CUDA_KERNEL
// `grad` has none of the prefix's columns.
std::vector<Tensor> backward(Tensor grad, Tensor x, Optional value, int64_t activation,
                             int64_t wanted) {
  Gradients of(kOp, "x", x, wanted);
  const Activated job = describe(of, value, activation);
  const ActivatedGradients grads{of.read("the gradient", grad), of.next(x), of.next(value)};
  if (x.numel()) cuda::backward(job, grads, OnDevice(x).stream);
  return of.results;
}
#endif

}  // namespace
}  // namespace samebits

#define FACTORS "Tensor x, Tensor? value"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("gated_activation(" FACTORS ", Tensor? prefix, int activation) -> Tensor");
  m.def("gated_activation_empty(" FACTORS ", Tensor? prefix, int activation) -> Tensor");
  m.def("gated_activation_backward(Tensor grad, " FACTORS
        ", int activation, int wanted) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {
  m.impl("gated_activation_empty", TORCH_BOX(&samebits::forward));
}

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("gated_activation", TORCH_BOX(&samebits::forward));
  m.impl("gated_activation_backward", TORCH_BOX(&samebits::backward));
}
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
