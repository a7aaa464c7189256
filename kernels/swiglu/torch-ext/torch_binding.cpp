// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include "registration.h"
#include "swiglu.h"
#include "vendor/core/aten.h"
#include "vendor/rows/batch_checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "swiglu";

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

// As eager sees it: the CPU's silu has other last bits where a contiguous stretch ends.
Tensor gate_view(Tensor x, bool gate_first) {
  return torch::stable::narrow(x, 1, gate_first ? 0 : x.size(1) / 2, x.size(1) / 2);
}

Tensor forward(Tensor x, bool gate_first) {
  const SwiGlu job = describe({kOp, "x", x, 2, "(..., 2 * width)"}, gate_first);
  const Tensor out = allocate(kOp, x, {job.rows, job.x.gate.width});
  if (nothing_to_compute(out)) return out;

#ifdef CUDA_KERNEL
  if (x.is_cuda()) {
    cuda::forward(job, batch_to_write(out), OnDevice(x).stream);
    return out;
  }
#endif
  const Tensor silu = aten("aten::silu", gate_view(torch::stable::contiguous(x), gate_first));
  cpu::multiply(job.dtype, job.rows, job.x.value, batch_to_read(silu), batch_to_write(out));
  return out;
}

Tensor backward(Tensor grad, Tensor x, bool gate_first) {
  const Leading leading(kOp, "x", x, 2, "(..., 2 * width)");
  const SwiGlu job = describe(leading, gate_first);
  const Batch g = leading.checked("the gradient", grad, {job.rows, job.x.gate.width});
  const Tensor result = allocate(kOp, x, x.sizes());
  if (result.numel() == 0) return result;
  const Halves x_grad = halves(result, batch_to_write(result), gate_first);

#ifdef CUDA_KERNEL
  if (x.is_cuda()) {
    cuda::backward(job, g, x_grad, OnDevice(x).stream);
    return result;
  }
#endif
  const Tensor gate = gate_view(torch::stable::contiguous(x), gate_first);
  cpu::multiply(job.dtype, job.rows, g, batch_to_read(aten("aten::silu", gate)), x_grad.value);
  const Tensor of_silu = allocate(kOp, x, grad.sizes());
  cpu::multiply(job.dtype, job.rows, g, job.x.value, batch_to_write(of_silu));
  Tensor of_gate = gate_view(result, gate_first);
  torch::stable::copy_(of_gate, aten("aten::silu_backward", of_silu, gate));
  return result;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("swiglu", TORCH_BOX(&forward));
  library.impl("swiglu_backward", TORCH_BOX(&backward));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("swiglu(Tensor x, bool gate_first) -> Tensor");
  m.def("swiglu_backward(Tensor grad, Tensor x, bool gate_first) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
