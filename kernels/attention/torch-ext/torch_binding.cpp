// Defines the ops, and implements them on CUDA.
#include <torch/csrc/stable/library.h>

#include "registration.h"

#ifdef CUDA_KERNEL
#include "attention.h"
#include "vendor/attention/arguments.h"

namespace samebits {
namespace {

using Optional = std::optional<Tensor>;

// Launches what fills the mask's scratch, if there is a mask.
Hiding prepared(Arguments& arguments, const Tensor& q, const Optional& tensor, const Optional& seen,
                bool is_causal, float hidden, void* stream) {
  const Shape& shape = arguments.job.shape;
  if (is_causal && (tensor || shape.queries != shape.keys)) {
    fail("attention", "the call is causal; expected no mask, and as many keys as queries");
  }
  if (!tensor) return {std::nullopt, is_causal};
  const bool is_boolean = tensor->scalar_type() == ScalarType::Bool;
  arguments.require("mask", *tensor, {shape.batches, shape.heads, shape.queries, shape.keys},
                    is_boolean ? ScalarType::Bool : q.scalar_type());
  GivenMask given{static_cast<const char*>(tensor->const_data_ptr()), {}, is_boolean};
  for (int axis = 0; axis < 4; ++axis) {
    given.strides[axis] = tensor->size(axis) > 1 ? tensor->stride(axis) * (is_boolean ? 1 : 2) : 0;
  }

  Mask mask{};
  mask.per_key = given.strides[2] == 0;
  mask.batches = given.strides[0] || seen ? shape.batches : 1;
  mask.heads = given.strides[1] ? shape.heads : 1;
  mask.query_tiles = !mask.per_key || seen ? ceil_div(shape.queries, kTileRows) : 1;
  mask.key_tiles = ceil_div(shape.keys, kTileRows);
  mask.hidden = hidden;
  if (seen) {
    mask.seen_queries =
        arguments.contiguous<bool>("seen", *seen, {shape.batches, shape.queries}, ScalarType::Bool);
  }
  mask.squares = arguments.scratch<uint16_t[Mask::kSquare][Mask::kSquare]>(
      mask.slices() * mask.square_rows() * mask.square_columns());
  mask.summary = arguments.scratch<int>(mask.slices() * mask.query_tiles * mask.summary_row_size());
  mask.traits = arguments.scratch<uint8_t>(mask.tiles() + 1);
  mask.has_extremes = mask.traits + mask.tiles();
  prepare_mask(arguments.job, given, mask, stream);
  return {mask, false};
}

std::tuple<Tensor, Tensor> attention_forward(Tensor q, Tensor k, Tensor v, Optional given,
                                             Optional seen, double scale, bool is_causal,
                                             bool force_portable, double hidden, bool as_flash) {
  require_tensor("attention", "q", q);
  const OnDevice device(q);
  const bool on_hopper = hopper::is_current_device() && !force_portable;
  const bool is_unmasked_on_hopper = on_hopper && !given;
  if (as_flash && !is_unmasked_on_hopper) {
    fail("attention", "as_flash is set; expected the Hopper kernels, and no mask");
  }
  Arguments arguments("attention", q, k, v, scale, /*may_group=*/is_unmasked_on_hopper);
  const Tensor out = arguments.new_output(), lse = arguments.new_lse();
  if (q.numel() == 0) return {out, lse};

  const Hiding hiding = prepared(arguments, q, given, seen, is_causal, hidden, device.stream);
  if (as_flash) {
    hopper::run_flash(arguments.job, is_causal, device.stream);
  } else {
    (on_hopper ? hopper::run_forward : portable::run_forward)(arguments.job, hiding, device.stream);
  }
  return {out, lse};
}

Arguments::Three attention_backward(Tensor grad, Tensor out, Tensor lse, Tensor q, Tensor k,
                                    Tensor v, Optional given, Optional seen, double scale,
                                    bool is_causal, bool force_portable, double hidden) {
  Arguments arguments("attention_backward", q, k, v, scale);
  const OnDevice device(q);
  const bool on_hopper = hopper::is_current_device() && !force_portable;
  const auto [results, grads] = arguments.new_gradients(grad, out, lse, on_hopper);
  if (q.numel() == 0) return results;

  const Hiding hiding = prepared(arguments, q, given, seen, is_causal, hidden, device.stream);
  (on_hopper ? hopper::run_backward : portable::run_backward)(arguments.job, hiding, grads,
                                                              device.stream);
  return results;
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("attention_forward", TORCH_BOX(&samebits::attention_forward));
  m.impl("attention_backward", TORCH_BOX(&samebits::attention_backward));
}
#endif

// `mask` is (B, heads, queries, keys), expanded where it is broadcast. `seen` is (B, queries).
#define SAMEBITS_CALL                                                                       \
  "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seen, float scale, bool is_causal, " \
  "bool portable"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  // For compiled graphs: Python chooses its forward when it runs. It returns the log-sum-exp too.
  m.def("attention(" SAMEBITS_CALL ", bool even_if_slower, int backend) -> (Tensor, Tensor)");
  m.def("attention_forward(" SAMEBITS_CALL ", float hidden, bool as_flash) -> (Tensor, Tensor)");
  m.def("attention_backward(Tensor grad, Tensor out, Tensor lse, " SAMEBITS_CALL
        ", float hidden) -> (Tensor, Tensor, Tensor)");
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
