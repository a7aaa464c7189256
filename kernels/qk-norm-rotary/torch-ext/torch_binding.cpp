// Checks the arguments, allocates the results, and registers the ops with torch.
#include "qk.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "qk_norm_rotary";
constexpr const char* kAxes = "(batch, positions, heads, head size)";

Heads heads_to_read(const Tensor& tensor) {
  const auto stride = [&](int axis) { return tensor.size(axis) > 1 ? tensor.stride(axis) : 0; };
  void* data = const_cast<void*>(tensor.const_data_ptr());
  return {{data, stride(0), stride(1), tensor.stride(3), tensor.size(3)}, stride(2)};
}

// From the rows_to_write of a new tensor that is shaped like x.
Heads heads_to_write(const Batch& rows, const Tensor& x) {
  return {{rows.data, x.size(1) * rows.batch_stride, rows.batch_stride, 1, rows.width}, rows.width};
}

QueryKey describe(const Leading& leading, const Tensor& k, const Tensor& q_weight,
                  const Tensor& k_weight, const Tensor& cos, const Tensor& sin, double eps) {
  const Tensor& q = leading.tensor;
  const int64_t positions = q.size(1), size = q.size(3), columns = Leading::length(cos, 1);
  if (size < 1 || size > kMaxHeadSize)
    fail(kOp, "the head size is ", size, "; expected 1 to ", kMaxHeadSize);
  leading.require("k", k, {q.size(0), positions, Leading::length(k, 2), size});
  require_same_device(kOp, "cos", cos, "q", q);
  const Leading table(kOp, "cos", cos, 2, "(positions, rotated channels)");
  if (table.dtype != Dtype::kFloat32)
    fail(kOp, "cos has dtype ", dtype_name(cos), "; expected float32");
  if (columns % 2 || columns > size) {
    fail(kOp, "cos has ", columns, " columns; expected an even number, up to the head size ", size);
  }
  return {leading.dtype,
          q.size(0),
          positions,
          table.checked("cos", cos, {positions, columns}),
          table.checked("sin", sin, {positions, columns}),
          static_cast<float>(eps),
          {{q.size(2), heads_to_read(q), {}, leading.checked("q_weight", q_weight, {size})},
           {k.size(2), heads_to_read(k), {}, leading.checked("k_weight", k_weight, {size})}}};
}

std::optional<std::tuple<Tensor, Tensor>> forward(Tensor q, Tensor k, Tensor q_weight,
                                                  Tensor k_weight, Tensor cos, Tensor sin,
                                                  double eps) {
  QueryKey job = describe({kOp, "q", q, 4, kAxes}, k, q_weight, k_weight, cos, sin, eps);
  if (!rms_norm_has_our_order(q, q_weight) || !rms_norm_has_our_order(k, k_weight))
    return std::nullopt;
  const Tensor q_out = allocate(kOp, q, q.sizes()), k_out = allocate(kOp, k, k.sizes());
  job.tensors[0].out = heads_to_write(rows_to_write(q_out), q);
  job.tensors[1].out = heads_to_write(rows_to_write(k_out), k);
  if constexpr (kHasCuda) {
    if (q.is_cuda()) cuda::forward(job, OnDevice(q).stream);
  }
  return std::tuple{q_out, k_out};
}

std::vector<Tensor> backward(Tensor q_grad, Tensor q, Tensor k, Tensor q_weight, Tensor k_weight,
                             Tensor cos, Tensor sin, Tensor k_grad, double eps, int64_t wanted) {
  const Leading leading(kOp, "q", q, 4, kAxes);
  QueryKey job = describe(leading, k, q_weight, k_weight, cos, sin, eps);
  leading.require("q's gradient", q_grad, q.sizes());
  leading.require("k's gradient", k_grad, k.sizes());
  Gradients of(leading, wanted);
  auto& [of_q, of_k] = job.tensors;
  of_q.out = heads_to_read(q_grad), of_k.out = heads_to_read(k_grad);
  of_q.x_grad = heads_to_write(of.next_or_scratch(q), q);
  of_k.x_grad = heads_to_write(of.next_or_scratch(k), k);
  of_q.weight_grad = of.next_or_scratch(q_weight);
  of_k.weight_grad = of.next_or_scratch(k_weight);
  if constexpr (kHasCuda) cuda::backward(job, of.scratch(), OnDevice(q).stream);
  return of.results;
}

void define(const Library& library) {
  const std::string tensors =
      "Tensor q, Tensor k, Tensor q_weight, Tensor k_weight, Tensor cos, Tensor sin, ";
  library.forward<forward>(kOp, tensors + "float eps", "(Tensor, Tensor)");
  library.backward<backward>(kOp, "Tensor q_grad, " + tensors + "Tensor k_grad, float eps");
  library.limit("COLUMNS", kGroup);
  library.limit("MAX_HEAD_SIZE", kMaxHeadSize);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
