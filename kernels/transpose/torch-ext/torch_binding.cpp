// Checks the argument, allocates the result, and registers the op with torch.
#include "registration.h"
#include "transpose.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

constexpr const char* kOp = "transpose";

Tensor transpose(Tensor x) {
  require_tensor(kOp, "x", x);
  if (x.dim() != 3) {
    fail(kOp, "x has shape ", shape_name(x.sizes()), "; expected (batch, rows, columns)");
  }
  const Dtype dtype = floating_dtype(kOp, "x", x);
  const int64_t batch = x.size(0), rows = x.size(1), columns = x.size(2);
  if (batch * ceil_div(rows, kTile) * ceil_div(columns, kTile) > INT32_MAX) {
    fail(kOp, "x has shape ", shape_name(x.sizes()), "; expected fewer than 2^31 tiles");
  }
  const Tensor out = allocate(kOp, x, {batch, columns, rows});
  if (nothing_to_compute(out)) return out;
  const Matrix first{const_cast<void*>(x.const_data_ptr()), x.stride(1), x.stride(2)};
  const Transposition job{dtype, batch, rows, columns, first, x.stride(0), out.mutable_data_ptr()};
  if (x.is_cpu()) {
    cpu::transpose(job);
  } else if constexpr (kHasCuda) {
    cuda::transpose(job, OnDevice(x).stream);
  }
  return out;
}

void define(const Library& library) { library.op<transpose>(kOp, "(Tensor x) -> Tensor"); }

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
