// Checks the arguments, allocates the result, and registers the op with torch.
#include "digest.h"
#include "registration.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

constexpr const char* kOp = "digest";

Samples samples_of(const Tensor& tensor) {
  if (tensor.numel() == 0) return Samples(nullptr, tensor.size(0), 0, 0);
  const int64_t size = tensor.element_size();
  Samples samples(tensor.const_data_ptr(), tensor.size(0), tensor.stride(0) * size, size);
  for (int64_t axis = tensor.dim() - 1; axis > 0; --axis) {
    samples.add_outer_axis(tensor.size(axis), tensor.stride(axis) * size);
  }
  return samples;
}

// `largest` is the largest magnitude that is no NaN, as bits; or -1 if none is a NaN.
Tensor digest(Tensor tensor, int64_t largest) {
  require_tensor(kOp, "tensor", tensor);
  if (tensor.dim() == 0) fail(kOp, "tensor has shape (); expected a first axis of samples");
  const int64_t size = tensor.element_size();
  if (size > 8) fail(kOp, "tensor has dtype ", dtype_name(tensor), "; expected 8 bytes or fewer");
  const Tensor out = allocate(kOp, tensor, {tensor.size(0)}, ScalarType::Long);
  if (nothing_to_compute(out)) return out;

  const NanFinder nans(size, largest & INT64_MAX >> (64 - 8 * size));
  const Digest job{samples_of(tensor), nans, static_cast<uint64_t*>(out.mutable_data_ptr())};
  if (tensor.is_cpu()) {
    cpu::digest(job);
  } else if constexpr (kHasCuda) {
    cuda::digest(job, OnDevice(tensor).stream);
  }
  return out;
}

void define(const Library& library) {
  library.op<digest>(kOp, "(Tensor tensor, int largest) -> Tensor");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
