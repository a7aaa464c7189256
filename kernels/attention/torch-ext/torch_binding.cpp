// Defines the ops, and implements them on CUDA.
#include <torch/csrc/stable/library.h>

#include "registration.h"

#ifdef CUDA_KERNEL
#include "attention.h"
#include "vendor/attention/arguments.h"

namespace samebits {
namespace {

using Optional = std::optional<Tensor>;

// Launches what fills the mask's scratch. It returns nothing if there is no mask.
std::optional<Mask> prepared(Arguments& arguments, const Tensor& q, const Optional& tensor,
                             const Optional& seen, float hidden, void* stream) {
  if (!tensor) return std::nullopt;
  const Shape& shape = arguments.job.shape;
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
  return mask;
}

std::tuple<Tensor, Tensor> attention_forward(Tensor q, Tensor k, Tensor v, Optional given,
                                             Optional seen, double scale, bool force_portable,
                                             double hidden) {
  Arguments arguments("attention", q, k, v, scale);
  const Tensor out = arguments.new_output(), lse = arguments.new_lse();
  if (q.numel() == 0) return {out, lse};

  const OnDevice device(q);
  const auto mask = prepared(arguments, q, given, seen, hidden, device.stream);
  const bool on_hopper = hopper::is_current_device() && !force_portable;
  (on_hopper ? hopper::run_forward : portable::run_forward)(arguments.job, mask ? &*mask : nullptr,
                                                            device.stream);
  return {out, lse};
}

Arguments::Three attention_backward(Tensor grad, Tensor out, Tensor lse, Tensor q, Tensor k,
                                    Tensor v, Optional given, Optional seen, double scale,
                                    bool force_portable, double hidden) {
  Arguments arguments("attention_backward", q, k, v, scale);
  const OnDevice device(q);
  const bool on_hopper = hopper::is_current_device() && !force_portable;
  const auto [results, grads] = arguments.new_gradients(grad, out, lse, on_hopper);
  if (q.numel() == 0) return results;

  const auto mask = prepared(arguments, q, given, seen, hidden, device.stream);
  (on_hopper ? hopper::run_backward : portable::run_backward)(
      arguments.job, mask ? &*mask : nullptr, grads, device.stream);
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
#define SAMEBITS_CALL \
  "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seen, float scale, bool portable"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  // For compiled graphs: Python chooses its forward when it runs. It returns the log-sum-exp too.
  m.def("attention(" SAMEBITS_CALL ", bool even_if_slower, int backend) -> (Tensor, Tensor)");
  m.def("attention_forward(" SAMEBITS_CALL ", float hidden) -> (Tensor, Tensor)");
  m.def("attention_backward(Tensor grad, Tensor out, Tensor lse, " SAMEBITS_CALL
        ", float hidden) -> (Tensor, Tensor, Tensor)");
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
