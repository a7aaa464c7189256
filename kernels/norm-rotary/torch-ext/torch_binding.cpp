// Checks the arguments, allocates the results, and registers the ops with torch.
#include "registration.h"
#include "rotary.h"
#include "vendor/core/library.h"
#include "vendor/rows/operands.h"

namespace samebits {
namespace {

constexpr const char* kOp = "norm_rotary";

Rotated describe(const Operands& x, int64_t head_size, int64_t norm, int64_t rotation,
                 bool round_once) {
  x.require_width("x", x.width, kMaxWidth);
  if (!std::count(std::begin(kHeadSizes), std::end(kHeadSizes), head_size)) {
    fail(kOp, "head_size is ", head_size, "; expected one of ", shape_name(kHeadSizes));
  }
  int bits = 0;
  while (1 << bits < head_size) ++bits;
  if (x.width % head_size) {
    fail(kOp, "x has ", x.width, " columns; expected whole heads of ", head_size);
  }
  Rotated job{x.dtype, bits, x.option("norm", norm, Norm::kFloatRms),
              x.option("rotation", rotation, Rotation::kHalves), round_once};
  if (round_once && job.norm != Norm::kFloatRms) fail(kOp, "round_once is set; it needs float_rms");
  if (job.norm == Norm::kFloatRms && x.tensor.element_size() == sizeof(float))
    job.norm = Norm::kRms;
  return job;
}

// Checks a table of (positions, entries), or of (batches or 1, positions, heads or 1, entries).
Table table_of(Operands& x, const Rotated& job, const char* name, const Optional& given) {
  if (!given) return {};
  const Tensor& table = *given;
  if (table.dim() != 2 && table.dim() != 4) {
    fail(kOp, name, " has shape ", shape_name(table.sizes()),
         "; expected (positions, entries) or (batch, positions, heads, entries)");
  }
  const int size = 1 << job.head_bits;
  const bool halves = job.rotation == Rotation::kHalves, full = table.dim() > 2;
  const bool by_channel =
      job.rotation == Rotation::kPairs && Leading::length(table, full ? 3 : 1) == size;
  const auto or_one = [&](int axis, int64_t length) {
    return Leading::length(table, axis) == 1 ? 1 : length;
  };
  const int64_t entries = by_channel ? size : size / 2;
  const std::vector<int64_t> sizes = full ? std::vector{or_one(0, x.rows.batches), x.rows.positions,
                                                        or_one(2, x.width / size), entries}
                                          : std::vector{x.rows.positions, entries};
  x.require_as(name, table, sizes, ScalarType::Float);

  const auto stride = [&](int axis) { return table.size(axis) > 1 ? table.stride(axis) : 0; };
  Table found{static_cast<const float*>(table.const_data_ptr()),
              full ? stride(0) : 0,
              stride(full ? 1 : 0),
              full ? stride(2) : 0,
              stride(full ? 3 : 1),
              halves ? size / 2 - 1 : size - 1,
              !halves && !by_channel};
  found.packed = found.step == 1 && found.shift == 0 &&
                 (found.batch_stride | found.row_stride | found.head_stride) % 4 == 0 &&
                 reinterpret_cast<uintptr_t>(found.data) % 16 == 0;
  if (!full || table.size(2) == 1 || found.packed) return found;
  if (found.shift) {
    fail(
        kOp, name, " has entries for each head; expected ",
        job.rotation == Rotation::kPairs ? "one for each channel then" : "all heads to share them");
  }
  return x.tensor.is_cuda() ? table_of(x, job, name, x.copy_of(table)) : found;
}

struct Names {
  const char *weight, *cos, *sin;
};

constexpr Names kFirst{"weight", "cos", "sin"}, kThen{"then's weight", "then's cos", "then's sin"};

Stream stream_of(Operands& x, const Rotated& job, const Tensor& weight, const Optional& cos,
                 const Optional& sin, double eps, const Names& names = kFirst) {
  const int size = 1 << job.head_bits;
  const bool by_head = Leading::length(weight, 0) == size &&
                       (size < x.width || size == kWarpHead || job.norm != Norm::kRms);
  const bool is_float = job.norm == Norm::kFloatRms;
  const bool is_small = size == kSmallHead && job.norm == Norm::kDiffusersRms;
  if (by_head ? size != kWarpHead && !is_small : job.norm != Norm::kRms) {
    fail(kOp, names.weight, " has ", Leading::length(weight, 0), " entries for heads of ", size,
         "; a norm of each head, which all but rms always are, needs both to be 128, or 64 for "
         "diffusers_rms");
  }
  if (cos.has_value() != sin.has_value()) {
    fail(kOp, cos ? names.sin : names.cos, " is None; expected both tables, or neither");
  }
  const Stream stream{x.rows,
                      x.read(x.name, x.tensor),
                      x.read(names.weight, weight, {by_head ? size : x.width}, is_float),
                      table_of(x, job, names.cos, cos),
                      table_of(x, job, names.sin, sin),
                      by_head,
                      static_cast<float>(eps)};
  if (cos) x.require_as(names.sin, *sin, cos->sizes(), ScalarType::Float);
  if (is_float &&
      (job.rotation != Rotation::kPairs || stream.cos.head_stride || stream.sin.head_stride)) {
    fail(kOp, "norm is float_rms; expected the rotation of pairs, by tables that all heads share");
  }
  return stream;
}

// The rows of a (batches, positions, heads, head size) tensor from `first` on.
Batch rows_from(const Tensor& out, int64_t first) {
  const int64_t width = out.size(2) * out.size(3);
  char* data = static_cast<char*>(out.mutable_data_ptr()) + first * width * out.element_size();
  return {data, out.size(1) * width, width, 1, width};
}

// Whether torch's own ops would add in the kernel's order, and give a contiguous result. ATen's
// mean of a head has one order for any number of heads.
bool fuses(const Rotated& job, const Tensor& x, const Optional& weight) {
  if (job.norm == Norm::kRms) return rms_norm_has_our_order(x, weight);
  return is_row_major(x) && (job.norm == Norm::kDiffusersRms || is_aligned(weight));
}

Optional forward(Tensor x, Tensor weight, Optional cos, Optional sin, Optional then_x,
                 Optional then_weight, Optional then_cos, Optional then_sin, int64_t head_size,
                 int64_t norm, int64_t rotation, double eps, bool round_once) {
  Operands first(kOp, "x", x);
  const Rotated job = describe(first, head_size, norm, rotation, round_once);
  Streams streams{{stream_of(first, job, weight, cos, sin, eps)}};
  std::optional<Operands> second;
  if (then_x || then_weight || then_cos || then_sin) {
    if (!then_x || !then_weight) fail(kOp, "then has None for its x or weight; expected tensors");
    first.require("then's x", *then_x, {x.size(0), Leading::length(*then_x, 1), first.width});
    second.emplace(kOp, "then's x", *then_x);
    streams.of[1] = stream_of(*second, job, *then_weight, then_cos, then_sin, eps, kThen);
  }
  if (!fuses(job, x, weight) || (then_x && !fuses(job, *then_x, then_weight))) return std::nullopt;
  const int64_t positions = x.size(1) + streams.of[1].rows.positions;
  const Tensor out = allocate(kOp, x, {x.size(0), positions, first.width / head_size, head_size});
  if (x.is_cuda() && out.numel()) {
    streams.out[0] = rows_from(out, 0), streams.out[1] = rows_from(out, x.size(1));
    if constexpr (kHasCuda) cuda::forward(job, streams, OnDevice(x).stream);
  }
  return out;
}

// Differentiates one stream. `grad` is shaped like its x.
std::vector<Tensor> backward(Tensor grad, Tensor x, Tensor weight, Optional cos, Optional sin,
                             int64_t head_size, int64_t norm, int64_t rotation, double eps,
                             int64_t wanted) {
  Operands operands(kOp, "x", x);
  const Rotated job = describe(operands, head_size, norm, rotation, false);
  if (job.norm == Norm::kFloatRms) fail(kOp, "the backward of float_rms takes float32 tensors");
  const Stream stream = stream_of(operands, job, weight, cos, sin, eps);
  Gradients of(operands, wanted);
  const RotatedGradients grads{operands.read("the gradient", grad), of.next(x), of.next(weight)};
  if constexpr (kHasCuda) cuda::backward(job, stream, grads, of.scratch(), OnDevice(x).stream);
  return of.results;
}

void define(const Library& library) {
  const std::string first = "Tensor x, Tensor weight, Tensor? cos, Tensor? sin, ";
  const char* second = "Tensor? then_x, Tensor? then_weight, Tensor? then_cos, Tensor? then_sin, ";
  const char* options = "int head_size, int norm, int rotation, float eps";
  library.forward<forward>(kOp, first + second + options + ", bool round_once");
  library.backward<backward>(kOp, "Tensor grad, " + first + options);
  library.limit("COLUMNS", kColumns);
  library.limit("MAX_WIDTH", kMaxWidth);
  library.choices("HEAD_SIZES", kHeadSizes);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
