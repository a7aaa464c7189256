// Checks the arguments, allocates the results, and registers the ops with torch.
#include "registration.h"
#include "swiglu.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "swiglu";
constexpr const char* kAxes = "(..., 2 * width)";

Halves halves(const Tensor& x, Batch first, bool gate_first) {
  first.width /= 2;
  Batch second = first;
  second.data = static_cast<char*>(first.data) + first.width * first.step * x.element_size();
  return gate_first ? Halves{second, first} : Halves{first, second};
}

SwiGlu describe(const Leading& x, bool gate_first) {
  const int64_t columns = x.tensor.size(1);
  if (columns % 2) fail(kOp, "x has ", columns, " columns; expected an even number");
  return {x.dtype, x.tensor.size(0), halves(x.tensor, batch_to_read(x.tensor), gate_first)};
}

// The shape of the result.
std::vector<int64_t> halved(const Tensor& x) {
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() /= 2;
  return sizes;
}

Optional forward(Tensor x, bool gate_first) {
  const Leading leading(kOp, "x", flattened(x, 2), 2, kAxes);
  const SwiGlu job = describe(leading, gate_first);
  if (!is_row_major(x)) return std::nullopt;
  const Tensor out = allocate(kOp, x, halved(x));
  if constexpr (kHasCuda) {
    if (x.is_cuda() && out.numel()) cuda::forward(job, rows_to_write(out), OnDevice(x).stream);
  }
  return out;
}

std::vector<Tensor> backward(Tensor grad, Tensor x, bool gate_first, int64_t wanted) {
  const Leading leading(kOp, "x", flattened(x, 2), 2, kAxes);
  const SwiGlu job = describe(leading, gate_first);
  leading.require("the gradient", grad, halved(x));
  const Tensor rows = flattened(grad, 2);
  Gradients of(leading, wanted);
  const Halves x_grad = halves(x, of.next_or_scratch(x), gate_first);
  if constexpr (kHasCuda) {
    if (x.numel()) cuda::backward(job, batch_to_read(rows), x_grad, OnDevice(x).stream);
  }
  return of.results;
}

void define(const Library& library) {
  library.forward<forward>(kOp, "Tensor x, bool gate_first");
  library.backward<backward>(kOp, "Tensor grad, Tensor x, bool gate_first");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
