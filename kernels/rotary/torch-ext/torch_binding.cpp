// Checks the arguments, allocates the results, and registers the ops with torch.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "arguments.h"
#include "registration.h"

namespace samebits {
namespace {

using TwoTensors = std::tuple<Tensor, Tensor>;

const char* function_name(bool wide) { return wide ? "apply_rotary_transformers" : "rotate_qk"; }

template <typename Job>
void run(const Job& job, const Tensor& on) {
  if (is_meta(on)) return;
#ifdef CUDA_KERNEL
  if (on.is_cuda()) return cuda::run(job, OnDevice(on).stream);
#endif
  cpu::run(job);
}

// Allocates the result of rotating x, and describes the work. The result is dense. Unless it is
// to be contiguous, its rows are in the order in which x has them in memory.
Tensor prepare(Rotated& rotated, const Argument& x, const Argument& cos, const Argument& sin,
               int64_t pairs, ScalarType dtype, bool contiguous) {
  std::vector<int> axes = x.row_axes();
  if (contiguous) std::sort(axes.begin(), axes.end());
  std::vector<int64_t> strides(x.rank(), 1);
  int64_t stride = std::max<int64_t>(x.size(0), 1);
  for (const int axis : axes) {
    strides[x.rank() - 1 - axis] = stride;
    rotated.rows.wrap(x.size(axis), {x.stride(axis), x.stride(axis), cos.stride(axis),
                                     sin.stride(axis), stride, stride});
    stride *= std::max<int64_t>(x.size(axis), 1);
  }
  const Tensor result = allocate_strided(x.op, x.tensor, x.sizes, strides, dtype);
  const Argument out(x.op, "the result", result);
  const Channels operands[] = {x.to_read(),   x.to_read(pairs), cos.to_read(),
                               sin.to_read(), out.to_write(),   out.to_write(pairs)};
  std::copy_n(operands, Rotated::kOperands, rotated.operands);
  rotated.rest = x.size(0) - 2 * pairs;
  return result;
}

// For the backward, q and k are the gradients and `dtype` is that of the results.
TwoTensors rotate_both(const Tensor& q_tensor, const Tensor& k_tensor, const Tensor& cos_tensor,
                       const Tensor& sin_tensor, std::optional<ScalarType> dtype, Style style,
                       bool contiguous = false) {
  const char* op = function_name(style.wide);
  const Argument q(op, "q", q_tensor), k(op, "k", k_tensor);
  const Argument cos(op, "cos", cos_tensor), sin(op, "sin", sin_tensor);
  if (style.wide && style.interleaved) fail(op, "wide tables cannot be interleaved");
  k.require_like(q);
  sin.require_like(cos);
  sin.require_shape_of(cos);
  if (style.backward) q.require_like(cos);
  require_widening(cos, dtype.value_or(q.dtype));
  count_pairs(cos, q, style.wide);

  Rotation rotation{q.dtype, dtype.value_or(cos.dtype), style, count_pairs(cos, k, style.wide)};
  const auto result = [&](int i, const Argument& x) {
    return prepare(rotation.tensors[i], x, cos, sin, rotation.pairs, rotation.out_dtype,
                   contiguous);
  };
  TwoTensors results{result(0, q), result(1, k)};
  run(rotation, q_tensor);
  return results;
}

TwoTensors rotate(Tensor q, Tensor k, Tensor cos, Tensor sin, bool conj, bool interleaved,
                  bool wide, bool once, bool contiguous) {
  return rotate_both(q, k, cos, sin, std::nullopt, {conj, interleaved, wide, once, false},
                     contiguous);
}

TwoTensors rotate_backward(Tensor q_grad, Tensor k_grad, Tensor cos, Tensor sin, ScalarType dtype,
                           bool conj, bool interleaved, bool wide, bool once) {
  return rotate_both(q_grad, k_grad, cos, sin, dtype, {conj, interleaved, wide, once, true});
}

Terms describe_terms(const Argument& x, const Argument& grad, const Argument& table) {
  grad.require_like(table);
  grad.require_shape_of(x);
  Terms terms{{}, {}, {x.to_read(), grad.to_read()}};
  for (int axis = 1; axis < x.rank(); ++axis) {
    auto& rows = table.size(axis) == 1 ? terms.shared : terms.kept;
    rows.wrap(x.size(axis), {x.stride(axis), grad.stride(axis)});
  }
  return terms;
}

// Only the shape and dtype of `cos` count.
TwoTensors tables_backward(Tensor q_grad, Tensor k_grad, Tensor q_tensor, Tensor k_tensor,
                           Tensor cos_tensor, bool conj, bool interleaved, bool wide) {
  const char* op = function_name(wide);
  const Argument q(op, "q", q_tensor), k(op, "k", k_tensor), cos(op, "cos", cos_tensor);
  k.require_like(q);
  require_widening(cos, q.dtype);
  count_pairs(cos, q, wide);

  const Tensor cos_grad = allocate(op, cos_tensor, cos.sizes);
  const Tensor sin_grad = allocate(op, cos_tensor, cos.sizes);
  run(TableGradient{q.dtype,
                    cos.dtype,
                    {conj, interleaved, wide},
                    count_pairs(cos, k, wide),
                    {describe_terms(q, {op, "q's gradient", q_grad}, cos),
                     describe_terms(k, {op, "k's gradient", k_grad}, cos)},
                    cos_grad.mutable_data_ptr(),
                    sin_grad.mutable_data_ptr()},
      cos_tensor);
  return {cos_grad, sin_grad};
}

// All six broadcast to the outputs' shape, the last axis too.
void rotate_into(Tensor x1, Tensor x2, Tensor cos, Tensor sin, Tensor out1, Tensor out2, bool conj,
                 bool once) {
  const char* op = "apply_rotary";
  const Argument arguments[] = {{op, "x1", x1},   {op, "x2", x2},     {op, "cos", cos},
                                {op, "sin", sin}, {op, "out1", out1}, {op, "out2", out2}};
  const Argument& out = arguments[Rotated::kOut1];
  arguments[Rotated::kOut2].require_shape_of(out);

  Rotation rotation{out.dtype, out.dtype, {conj, false, false, once}, out.size(0)};
  Rotated& rotated = rotation.tensors[0];
  rotation.tensors[1].rows.wrap(0, {});
  for (int i = 0; i < Rotated::kOperands; ++i) {
    const Argument& argument = arguments[i];
    argument.require_like(arguments[Rotated::kX1]);
    argument.require_broadcast_to(out, 0);
    for (int written = std::max<int>(i + 1, Rotated::kOut1); written <= Rotated::kOut2; ++written) {
      require_safe_to_write(arguments[written], argument, i < Rotated::kOut1);
    }
    if (i >= Rotated::kOut1) rotated.operands[i] = argument.to_write();
  }
  // After the outputs, since asking to write a copy-on-write tensor moves it.
  for (int i = 0; i < Rotated::kOut1; ++i) rotated.operands[i] = arguments[i].to_read();
  for (const int axis : out.row_axes()) {
    Rows<Rotated::kOperands>::Offsets strides;
    for (int i = 0; i < Rotated::kOperands; ++i) strides.of[i] = arguments[i].stride(axis);
    rotated.rows.wrap(out.size(axis), strides);
  }
  run(rotation, out1);
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("rotate", TORCH_BOX(&rotate));
  library.impl("rotate_backward", TORCH_BOX(&rotate_backward));
  library.impl("tables_backward", TORCH_BOX(&tables_backward));
  library.impl("rotate_into", TORCH_BOX(&rotate_into));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def(
      "rotate(Tensor q, Tensor k, Tensor cos, Tensor sin, bool conj, bool interleaved, bool wide,"
      " bool once, bool contiguous) -> (Tensor, Tensor)");
  m.def(
      "rotate_backward(Tensor q_grad, Tensor k_grad, Tensor cos, Tensor sin, ScalarType dtype,"
      " bool conj, bool interleaved, bool wide, bool once) -> (Tensor, Tensor)");
  m.def(
      "tables_backward(Tensor q_grad, Tensor k_grad, Tensor q, Tensor k, Tensor cos, bool conj,"
      " bool interleaved, bool wide) -> (Tensor, Tensor)");
  m.def(
      "rotate_into(Tensor x1, Tensor x2, Tensor cos, Tensor sin, Tensor(a!) out1, Tensor(b!) out2,"
      " bool conj, bool once) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
