// Checks the arguments, allocates the results, and registers the ops with torch.
#include "norm.h"
#include "registration.h"
#include "vendor/core/library.h"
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
  x.require_width("x", x.width, kMaxWidth);
  x.choose_by(given.choice);
  const Norm norm = x.option("norm", given.norm, Norm::kFloatRms);
  const bool is_float = norm == Norm::kFloatRms, once = given.round_once || is_float;
  if (is_float && (given.shift_table || given.scale_table)) {
    fail(kOp, "a table is given; float_rms takes none");
  }
  const ModulatedNorm job{
      x.dtype,
      x.rows,
      x.read("x", x.tensor),
      x.read("weight", given.weight, {x.width}, once),
      x.read("bias", given.bias, {x.width}, once),
      x.modulation("shift", given.shift, "shift_table", given.shift_table, once),
      x.modulation("scale", given.scale, "scale_table", given.scale_table, once),
      is_float ? Norm::kRms : norm,
      static_cast<float>(given.eps),
      given.add_one,
      once,
      is_float && !given.round_once,
      aoti_torch_abi_version() >= kTorch2_16};
  if (given.bias && (!given.weight || job.norm != Norm::kLayer)) {
    fail(kOp, "bias is given; it needs a weight and the layer norm");
  }
  if (given.weight && job.scale.per_row) {
    fail(kOp, "scale has a vector for each row; beside a weight, expected one for each sample");
  }
  return job;
}

// Whether torch's own ops would add in the kernel's order, and give a contiguous result.
bool fuses(const ModulatedNorm& job, const Tensor& x, const Optional& weight,
           const Optional& bias) {
  if (job.norm == Norm::kLayer) return is_aligned(x) && is_aligned(weight) && is_aligned(bias);
  if (job.norm == Norm::kRms) return rms_norm_has_our_order(x, weight);
  return is_row_major(x) && mean_has_our_order(job.rows.count(), job.x.width);
}

Optional forward(Tensor x, Optional weight, Optional bias, Optional shift, Optional scale,
                 Optional shift_table, Optional scale_table, Optional choice, int64_t norm,
                 double eps, bool add_one, bool round_once) {
  Operands operands(kOp, "x", x);
  const ModulatedNorm job =
      describe(operands, {weight, bias, shift, scale, shift_table, scale_table, choice, norm, eps,
                          add_one, round_once});
  if (!fuses(job, x, weight, bias)) return std::nullopt;
  const Tensor out = allocate(kOp, x, x.sizes());
  if constexpr (kHasCuda) {
    if (x.is_cuda() && out.numel()) cuda::forward(job, rows_to_write(out), OnDevice(x).stream);
  }
  return out;
}

std::vector<Tensor> backward(Tensor grad, Tensor x, Optional weight, Optional bias, Optional shift,
                             Optional scale, Optional shift_table, Optional scale_table,
                             Optional choice, Optional residual_grad, int64_t norm, double eps,
                             bool add_one, bool round_once, int64_t wanted) {
  Operands operands(kOp, "x", x);
  const ModulatedNorm job =
      describe(operands, {weight, bias, shift, scale, shift_table, scale_table, choice, norm, eps,
                          add_one, round_once});
  Gradients of(operands, wanted);
  const NormGradients grads{operands.read("the gradient", grad),
                            operands.read("the residual's gradient", residual_grad),
                            of.next(x),
                            of.next(weight),
                            of.next(bias),
                            of.next(shift),
                            of.next(scale),
                            of.next(shift_table),
                            of.next(scale_table)};
  if (job.shift.per_row && grads.shift.data) fail(kOp, "a row's shift has the output's gradient");
  if constexpr (kHasCuda) cuda::backward(job, grads, of.scratch(), OnDevice(x).stream);
  return of.results;
}

void define(const Library& library) {
  const std::string tensors =
      "Tensor x, Tensor? weight, Tensor? bias, Tensor? shift, Tensor? scale, Tensor? shift_table, "
      "Tensor? scale_table, Tensor? choice, ";
  const std::string options = "int norm, float eps, bool add_one, bool round_once";
  library.forward<forward>(kOp, tensors + options);
  library.backward<backward>(kOp, "Tensor grad, " + tensors + "Tensor? residual_grad, " + options);
  library.limit("COLUMNS", kColumns);
  library.limit("MAX_WIDTH", kMaxWidth);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
