// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "qk.h"
#include "registration.h"
#include "vendor/core/aten.h"
#include "vendor/rows/batch_checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "qk_norm_rotary";
constexpr const char* kAxes = "(batch, positions, heads, head size)";

Heads heads_at(const void* data, const Tensor& tensor) {
  const auto stride = [&](int axis) { return tensor.size(axis) > 1 ? tensor.stride(axis) : 0; };
  return {{const_cast<void*>(data), stride(0), stride(1), tensor.stride(3), tensor.size(3)},
          stride(2)};
}

Heads heads_to_read(const Tensor& tensor) { return heads_at(tensor.const_data_ptr(), tensor); }
Heads heads_to_write(const Tensor& tensor) { return heads_at(tensor.mutable_data_ptr(), tensor); }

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

std::tuple<Tensor, Tensor> forward(Tensor q, Tensor k, Tensor q_weight, Tensor k_weight, Tensor cos,
                                   Tensor sin, double eps) {
  QueryKey job = describe({kOp, "q", q, 4, kAxes}, k, q_weight, k_weight, cos, sin, eps);
  const auto result = [&](int i, const Tensor& x, const Tensor& weight) {
    const Tensor out =
        x.is_cpu() && x.numel() ? torch_rms_norm(x, weight, eps) : allocate(kOp, x, x.sizes());
    job.tensors[i].out = heads_to_write(out);
    return out;
  };
  const std::tuple results{result(0, q, q_weight), result(1, k, k_weight)};
  if (is_meta(q)) return results;

#ifdef CUDA_KERNEL
  if (q.is_cuda()) {
    cuda::forward(job, OnDevice(q).stream);
    return results;
  }
#endif
  cpu::rotate_in_place(job);
  return results;
}

// The gradients of q, k and their weights.
auto backward(Tensor q_grad, Tensor k_grad, Tensor q, Tensor k, Tensor q_weight, Tensor k_weight,
              Tensor cos, Tensor sin, double eps) {
  const Leading leading(kOp, "q", q, 4, kAxes);
  QueryKey job = describe(leading, k, q_weight, k_weight, cos, sin, eps);
  leading.require("q's gradient", q_grad, q.sizes());
  leading.require("k's gradient", k_grad, k.sizes());
  const auto like = [&](const Tensor& tensor) { return allocate(kOp, q, tensor.sizes()); };
  const Tensor of_x[] = {like(q), like(k)}, of_weight[] = {like(q_weight), like(k_weight)};
  for (int i = 0; i < 2; ++i) {
    job.tensors[i].out = heads_to_read(i ? k_grad : q_grad);
    job.tensors[i].x_grad = heads_to_write(of_x[i]);
    job.tensors[i].weight_grad = batch_to_write(of_weight[i]);
  }
  const auto results = std::make_tuple(of_x[0], of_x[1], of_weight[0], of_weight[1]);

#ifdef CUDA_KERNEL
  if (q.is_cuda()) {
    const Tensor scratch = allocate(kOp, q, {cuda::scratch_bytes(job)}, ScalarType::Byte);
    cuda::backward(job, scratch.mutable_data_ptr(), OnDevice(q).stream);
    return results;
  }
#endif
  cpu::backward(job);
  return results;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("qk_norm_rotary", TORCH_BOX(&forward));
  library.impl("qk_norm_rotary_backward", TORCH_BOX(&backward));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def(
      "qk_norm_rotary(Tensor q, Tensor k, Tensor q_weight, Tensor k_weight, Tensor cos, Tensor "
      "sin, float eps) -> (Tensor, Tensor)");
  m.def(
      "qk_norm_rotary_backward(Tensor q_grad, Tensor k_grad, Tensor q, Tensor k, Tensor q_weight, "
      "Tensor k_weight, Tensor cos, Tensor sin, float eps) -> (Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
