// Registers the op that launches the kernel. Python chooses when to call it.
#include "arguments.h"
#include "registration.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

constexpr const char* kOp = "linear";

// Returns why the kernel cannot serve these, or else nothing, and unless `dry`, launches.
std::string multiply(std::vector<Tensor> tensors, std::vector<Tensor> outs,
                     std::vector<int64_t> numbers, std::vector<double> scalings,
                     bool even_if_slower, bool dry) {
  std::vector<Product> products;
  const std::string reason = read_products({tensors, outs, numbers, scalings}, products);
  const Tensor& like = outs[0];
  if (!reason.empty() || (dry && !like.is_cuda())) return reason;
  if (!like.is_cuda()) fail(kOp, "out is on ", device_name(like), "; expected a Hopper GPU");
  if constexpr (kHasCuda) {
    const OnDevice device(like);
    std::optional<Tensor> held;
    const Allocate scratch = [&](int64_t bytes) {
      return held.emplace(allocate(kOp, like, {bytes}, ScalarType::Byte)).mutable_data_ptr();
    };
    const int count = products.size();
    if (!even_if_slower && !cuda::is_faster(products.data(), count)) {
      return "torch is faster at this shape";
    }
    const Dtype dtype = floating_dtype(kOp, "out", like);
    if (!dry) cuda::multiply(dtype, products.data(), count, scratch, device.stream);
  }
  return reason;
}

void define(const Library& library) {
  library.op<multiply>("multiply",
                       "(Tensor[] tensors, Tensor(a!)[] outs, int[] numbers, float[] scalings, "
                       "bool even_if_slower, bool dry) -> str");
  library.limit("max_loras", kMostLoras);
  if (library.part != Library::Part::kSchemas) return;
  // For compiled graphs. _graph.py has their kernels.
  const std::string product =
      "Tensor input, Tensor weight, Tensor? bias, Tensor? down, Tensor? up, Tensor? times_weight, "
      "Tensor? times_bias, Tensor? times_down, Tensor? times_up, Tensor? gate, Tensor? table, "
      "Tensor? choice, Tensor? residual, Tensor? prefix, SymInt[] columns, float scaling, "
      "float times_scaling, str? activation, bool round_once";
  library.library.def(("product(" + product + ") -> Tensor").c_str());
  library.library.def(
      ("product_backward(Tensor grad, int[] wanted, " + product + ") -> Tensor[]").c_str());
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
