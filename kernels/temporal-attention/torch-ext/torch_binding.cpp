// Defines the ops, and implements them on CUDA. The Python package checks users' arguments, and
// has attention on the CPU. The checks here keep a direct call of an op inside its tensors.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "arguments.h"
#include "registration.h"

namespace samebits {
namespace {

Tensor bias_table(Tensor like, std::vector<double> times, double strength, double window,
                  double falloff, double cap) {
  const int64_t frames = times.size();
  if (frames > kMostFrames)
    fail("bias_table", "got ", frames, " frames; expected at most ", kMostFrames);
  const Curve curve{strength, window, falloff, cap};
  const Tensor table = allocate("bias_table", like, {frames + 1, frames + 1}, ScalarType::Float);
  float* data = table.mutable_data_ptr<float>();
#ifdef CUDA_KERNEL
  if (like.is_cuda()) {
    cuda::fill_table(curve, times.data(), frames, data, OnDevice(like).stream);
    return table;
  }
#endif
  cpu::fill_table(curve, times.data(), frames, data);
  return table;
}

#ifdef CUDA_KERNEL
using Table = std::optional<Tensor>;
using Integers = std::vector<int64_t>;

template <typename Job>
void run(const Job& job, bool force_portable, void* stream) {
  hopper::is_current_device() && !force_portable ? hopper::run(job, stream)
                                                 : portable::run(job, stream);
}

Forward forward_job(Arguments& arguments, const Tensor& out) {
  Forward job{{arguments.job}, Kind::kExact, {0, arguments.job.shape.length}};
  job.out = arguments.heads("out", out);
  return job;
}

std::tuple<Tensor, Tensor> attention(Tensor q, Tensor k, Tensor v, Table table, Integers layout,
                                     double scale, bool portable) {
  Arguments arguments("attention", q, k, v, table, layout, scale);
  const Tensor out = arguments.allocate_like(q);
  const Tensor lse = arguments.allocate({q.size(0), q.size(1), q.size(2)}, ScalarType::Float);
  if (q.numel() == 0) return {out, lse};

  Forward job = forward_job(arguments, out);
  job.lse = lse.mutable_data_ptr<float>();
  run(job, portable, OnDevice(q).stream);
  return {out, lse};
}

Tensor int8_attention(Tensor q, Tensor k, Tensor v, Table table, Integers layout, double scale,
                      bool portable) {
  Arguments arguments("int8_attention", q, k, v, table, layout, scale);
  const Tensor out = arguments.allocate_like(q);
  if (q.numel() == 0) return out;

  Forward job = forward_job(arguments, out);
  const OnDevice device(q);
  cuda::quantise(job, arguments.scratch(cuda::quantise_scratch_bytes(job.shape)), device.stream);
  run(job, portable, device.stream);
  return out;
}

std::tuple<Tensor, Tensor> sol_attention(Tensor q, Tensor k, Tensor v, Table table, Integers layout,
                                         double scale, bool portable, double tau,
                                         Integers sink_keys, Integers sink_queries,
                                         bool with_mask) {
  Arguments arguments("sol_attention", q, k, v, table, layout, scale);
  const int64_t side = with_mask ? arguments.job.shape.blocks() : 0;
  const Tensor out = arguments.allocate_like(q);
  const Tensor mask = arguments.allocate({q.size(0), q.size(1), side, side}, ScalarType::Bool);
  if (q.numel() == 0) return {out, mask};

  Forward job = forward_job(arguments, out);
  const Sparsity sparsity{static_cast<float>(tau), arguments.blocks("sink_keys", sink_keys),
                          arguments.blocks("sink_queries", sink_queries),
                          with_mask ? mask.mutable_data_ptr<bool>() : nullptr};
  const OnDevice device(q);
  void* scratch = arguments.scratch(cuda::route_scratch_bytes(job.shape));
  cuda::route(job, sparsity, scratch, device.stream);
  run(job, portable, device.stream);
  return {out, mask};
}

std::tuple<Tensor, Tensor, Tensor> attention_backward(Tensor grad, Tensor out, Tensor lse, Tensor q,
                                                      Tensor k, Tensor v, Table table,
                                                      Integers layout, double scale,
                                                      bool portable) {
  Arguments arguments("attention_backward", q, k, v, table, layout, scale);
  const auto results = std::make_tuple(arguments.allocate_like(q), arguments.allocate_like(k),
                                       arguments.allocate_like(v));
  if (q.numel() == 0) return results;

  const auto& [q_grad, k_grad, v_grad] = results;
  Backward job{{arguments.job},
               arguments.heads("the gradient", grad),
               arguments.heads("q.grad", q_grad),
               arguments.heads("k.grad", k_grad),
               arguments.heads("v.grad", v_grad)};
  job.out = arguments.heads("out", out);
  job.lse = arguments.floats("lse", lse, {q.size(0), q.size(1), q.size(2)});
  job.normalisers = static_cast<Normalisers*>(
      arguments.scratch(job.shape.all_heads() * job.shape.blocks() * sizeof(Normalisers)));
  run(job, portable, OnDevice(q).stream);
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
// table.
#define SAMEBITS_CALL \
  "Tensor q, Tensor k, Tensor v, Tensor? table, int[] layout, float scale, bool portable"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def(
      "bias_table(Tensor like, float[] times, float strength, float window, float falloff, "
      "float cap) -> Tensor");
  m.def("attention(" SAMEBITS_CALL ") -> (Tensor, Tensor)");
  m.def("stock_attention(" SAMEBITS_CALL ") -> (Tensor, Tensor)");
  m.def("int8_attention(" SAMEBITS_CALL ") -> Tensor");
  m.def("sol_attention(" SAMEBITS_CALL
        ", float tau, int[] sink_keys, int[] sink_queries, bool with_mask) -> (Tensor, Tensor)");
  m.def("attention_backward(Tensor grad, Tensor out, Tensor lse, " SAMEBITS_CALL
        ") -> (Tensor, Tensor, Tensor)");
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
