// Defines the ops, and implements them on CUDA. The Python package checks users' arguments, and
// has attention on the CPU. The checks here keep a direct call of an op inside its tensors.
#include <torch/csrc/stable/library.h>

#include <algorithm>

#include "arguments.h"
#include "registration.h"

namespace samebits {
namespace {

Tensor bias_table(Tensor like, Seconds target, Seconds source, double strength, double window,
                  double falloff, double cap) {
  const int64_t targets = target.size(), sources = source.size();
  const int64_t frames = std::max(targets, sources);
  if (frames > kMostFrames)
    fail("bias_table", "got ", frames, " frames; expected at most ", kMostFrames);
  const Curve curve{strength, window, falloff, cap};
  const Tensor table = allocate("bias_table", like, {targets + 1, sources + 1}, ScalarType::Float);
  float* data = table.mutable_data_ptr<float>();
#ifdef CUDA_KERNEL
  if (like.is_cuda()) {
    cuda::fill_table(curve, target, source, data, OnDevice(like).stream);
    return table;
  }
#endif
  cpu::fill_table(curve, target, source, data);
  return table;
}

#ifdef CUDA_KERNEL
using Optional = std::optional<Tensor>;
using Integers = std::vector<int64_t>;

bool on_hopper(bool force_portable) { return hopper::is_current_device() && !force_portable; }

void run(const Job& job, bool force_portable, void* stream) {
  (on_hopper(force_portable) ? hopper::run_forward : portable::run_forward)(job, stream);
}

std::tuple<Tensor, Tensor> attention(Tensor q, Tensor k, Tensor v, Optional table, Optional mask,
                                     Integers layout, double scale, bool portable) {
  TemporalArguments arguments("attention", q, k, v, table, mask, layout, scale);
  const Tensor out = arguments.new_output(), lse = arguments.new_lse();
  if (q.numel() == 0) return {out, lse};

  const OnDevice device(q);
  run(arguments.exact_job(device.stream), portable, device.stream);
  return {out, lse};
}

Tensor int8_attention(Tensor q, Tensor k, Tensor v, Optional table, Optional mask, Integers layout,
                      double scale, bool portable, bool fast) {
  TemporalArguments arguments("int8_attention", q, k, v, table, mask, layout, scale, true);
  const Tensor out = arguments.new_output();
  if (q.numel() == 0) return out;

  const OnDevice device(q);
  const Kind kind = fast ? Kind::kFast : Kind::kInt8;
  Job exact = arguments.exact_job(device.stream);
  void* scratch = arguments.scratch<char>(cuda::quantise_scratch_bytes(exact.shape, kind));
  run(cuda::quantise(exact, kind, scratch, device.stream), portable, device.stream);
  run(exact, portable, device.stream);
  return out;
}

std::tuple<Tensor, Tensor> sol_attention(Tensor q, Tensor k, Tensor v, Optional table,
                                         Optional mask, Integers layout, double scale,
                                         bool portable, double tau, Integers sink_keys,
                                         Integers sink_queries, bool with_mask) {
  TemporalArguments arguments("sol_attention", q, k, v, table, mask, layout, scale);
  if (mask) fail("sol_attention", "got a mask; expected none");
  const int64_t side = with_mask ? arguments.job.shape.query_blocks() : 0;
  const Tensor out = arguments.new_output();
  const Tensor exact = arguments.allocate({q.size(0), q.size(1), side, side}, ScalarType::Bool);
  if (q.numel() == 0) return {out, exact};

  const Sparsity sparsity{static_cast<float>(tau), arguments.blocks("sink_keys", sink_keys),
                          arguments.blocks("sink_queries", sink_queries),
                          with_mask ? exact.mutable_data_ptr<bool>() : nullptr};
  const OnDevice device(q);
  Job job = arguments.exact_job(device.stream);
  void* scratch = arguments.scratch<char>(cuda::route_scratch_bytes(job.shape));
  cuda::route(job, sparsity, scratch, device.stream);
  run(job, portable, device.stream);
  return {out, exact};
}

Arguments::Three attention_backward(Tensor grad, Tensor out, Tensor lse, Tensor q, Tensor k,
                                    Tensor v, Optional table, Optional mask, Integers layout,
                                    double scale, bool force_portable) {
  TemporalArguments arguments("attention_backward", q, k, v, table, mask, layout, scale);
  const OnDevice device(q);
  const auto [results, grads] = arguments.new_gradients(grad, out, lse, on_hopper(force_portable));
  if (q.numel() == 0) return results;

  (on_hopper(force_portable) ? hopper::run_backward : portable::run_backward)(
      arguments.exact_job(device.stream), grads, device.stream);
  return results;
}
#endif

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {
  m.impl("bias_table", TORCH_BOX(&samebits::bias_table));
}

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("bias_table", TORCH_BOX(&samebits::bias_table));
  m.impl("attention", TORCH_BOX(&samebits::attention));
  m.impl("int8_attention", TORCH_BOX(&samebits::int8_attention));
  m.impl("sol_attention", TORCH_BOX(&samebits::sol_attention));
  m.impl("attention_backward", TORCH_BOX(&samebits::attention_backward));
}
#endif

// The layout is the source's start and rows per frame, then the target's. It is empty with no
// table. The mask is (batch, head, key), and is added to the logits.
#define SAMEBITS_CALL                                                                      \
  "Tensor q, Tensor k, Tensor v, Tensor? table, Tensor? mask, int[] layout, float scale, " \
  "bool portable"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def(
      "bias_table(Tensor like, float[] target_times, float[] source_times, float strength, "
      "float window, float falloff, float cap) -> Tensor");
  m.def("attention(" SAMEBITS_CALL ") -> (Tensor, Tensor)");
  m.def("stock_attention(" SAMEBITS_CALL ", int? backend) -> (Tensor, Tensor)");
  m.def("int8_attention(" SAMEBITS_CALL ", bool fast) -> Tensor");
  m.def("sol_attention(" SAMEBITS_CALL
        ", float tau, int[] sink_keys, int[] sink_queries, bool with_mask) -> (Tensor, Tensor)");
  m.def("attention_backward(Tensor grad, Tensor out, Tensor lse, " SAMEBITS_CALL
        ") -> (Tensor, Tensor, Tensor)");
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
