// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include "norm.h"
#include "registration.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "norm_modulate";
constexpr uint64_t kTorch2_16 = uint64_t{2} << 56 | uint64_t{16} << 48;

struct Arguments {
  Optional weight, bias, shift, scale, shift_table, scale_table, choice;
  int64_t norm;
  double eps;
  bool add_one, round_once;
};

ModulatedNorm describe(Operands& x, const Arguments& given) {
  x.require_width("x", x.width, kWidest);
  x.choose_by(given.choice);
  const bool once = given.round_once;
  const ModulatedNorm job{
      x.dtype,
      x.rows,
      x.read("x", x.tensor),
      x.read("weight", given.weight, {x.width}, once),
      x.read("bias", given.bias, {x.width}, once),
      x.modulation("shift", given.shift, "shift_table", given.shift_table, once),
      x.modulation("scale", given.scale, "scale_table", given.scale_table, once),
      x.option("norm", given.norm, Norm::kDiffusersRms),
      static_cast<float>(given.eps),
      given.add_one,
      once,
      aoti_torch_abi_version() >= kTorch2_16};
  if (given.bias && (!given.weight || job.norm != Norm::kLayer)) {
    fail(kOp, "bias is given; it needs a weight and the layer norm");
  }
  if (given.weight && job.scale.per_row) {
    fail(kOp, "scale has a vector for each row; beside a weight, expected one for each sample");
  }
  return job;
}

Tensor forward(Tensor x, Optional weight, Optional bias, Optional shift, Optional scale,
               Optional shift_table, Optional scale_table, Optional choice, int64_t norm,
               double eps, bool add_one, bool round_once) {
  Operands operands(kOp, "x", x);
  [[maybe_unused]] const ModulatedNorm job =
      describe(operands, {weight, bias, shift, scale, shift_table, scale_table, choice, norm, eps,
                          add_one, round_once});
  const Tensor out = allocate(kOp, x, x.sizes());
#ifdef CUDA_KERNEL
  if (x.is_cuda() && out.numel()) cuda::forward(job, batch_to_write(out), OnDevice(x).stream);
#endif
  return out;
}

#ifdef CUDA_KERNEL
std::vector<Tensor> backward(Tensor grad, Tensor x, Optional weight, Optional bias, Optional shift,
                             Optional scale, Optional shift_table, Optional scale_table,
                             Optional choice, Optional residual_grad, int64_t norm, double eps,
                             bool add_one, bool round_once, int64_t wanted) {
  Gradients of(kOp, "x", x, wanted);
  const ModulatedNorm job = describe(of, {weight, bias, shift, scale, shift_table, scale_table,
                                          choice, norm, eps, add_one, round_once});
  const NormGradients grads{of.read("the gradient", grad),
                            of.read("the residual's gradient", residual_grad),
                            of.next(x),
                            of.next(weight),
                            of.next(bias),
                            of.next(shift),
                            of.next(scale),
                            of.next(shift_table),
                            of.next(scale_table)};
  if (job.shift.per_row && grads.shift.data) fail(kOp, "a row's shift has the output's gradient");
  cuda::backward(job, grads, of.scratch(), OnDevice(x).stream);
  return of.results;
}
#endif

}  // namespace
}  // namespace samebits

#define TENSORS                                                                                \
  "Tensor x, Tensor? weight, Tensor? bias, Tensor? shift, Tensor? scale, Tensor? shift_table," \
  " Tensor? scale_table, Tensor? choice, "
#define OPTIONS "int norm, float eps, bool add_one, bool round_once"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("norm_modulate(" TENSORS OPTIONS ") -> Tensor");
  m.def("norm_modulate_empty(" TENSORS OPTIONS ") -> Tensor");
  m.def("norm_modulate_backward(Tensor grad, " TENSORS "Tensor? residual_grad, " OPTIONS
        ", int wanted) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {
  m.impl("norm_modulate_empty", TORCH_BOX(&samebits::forward));
}

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("norm_modulate", TORCH_BOX(&samebits::forward));
  m.impl("norm_modulate_backward", TORCH_BOX(&samebits::backward));
}
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
