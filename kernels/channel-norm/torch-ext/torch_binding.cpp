// Allocates the results, and registers the op with torch. functions.py gives users' errors.
#include "norm.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/maps/checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "channel_norm";
constexpr int kPackBytes = 16;

void require_packs(const char* name, const Optional& tensor) {
  if (!tensor) return;
  const bool is_dense =
      tensor->dim() == 1 ? tensor->is_contiguous() : has_pitch(*tensor, tensor->size(1));
  if (!is_dense || reinterpret_cast<uintptr_t>(data_of(tensor)) % kPackBytes) {
    fail(kOp, name, " is not channels-last, or not aligned to 16 bytes");
  }
}

bool is_power_of_two(int64_t n) { return n > 0 && (n & (n - 1)) == 0; }

Order order_of(const std::vector<int64_t>& given, int64_t channels) {
  if (given.size() != 4 || !is_power_of_two(given[0]) || given[0] > 32 || given[1] < 1 ||
      given[1] > channels || !is_power_of_two(given[2]) || channels % given[2]) {
    fail(kOp, "order is ", shape_name(given), "; expected lanes, blocks, parts and in_fours");
  }
  return {int(given[0]), int(given[1]), int(given[2]), given[3] != 0};
}

std::vector<Tensor> channel_norm(Tensor x, Optional bias, Optional residual, Optional residual_bias,
                                 Optional weight, Optional before, int64_t norm,
                                 std::vector<int64_t> order, double factor, double eps, bool silu,
                                 int64_t front, int64_t back, int64_t margin, bool reflect,
                                 bool upsample, bool keeps_sum) {
  const MapChecks checks(kOp, x);
  const int64_t channels = x.size(1), bytes = channels * x.element_size();
  if (!x.is_cuda() || x.dim() != 5 || !x.numel() || bytes % kPackBytes ||
      bytes > kPackBytes * kThreads) {
    fail(kOp, "the kernel does not take x of shape ", shape_name(x.sizes()), " on ",
         device_name(x));
  }
  const int64_t earlier = before && before->dim() == 5 ? before->size(2) : 0;
  checks.require_sum(bias, residual, residual_bias);
  checks.require_vector("weight", weight);
  checks.require("before", before, {x.size(0), channels, earlier, x.size(3), x.size(4)});
  for (const auto& [name, tensor] : {std::pair{"x", Optional(x)},
                                     {"bias", bias},
                                     {"residual", residual},
                                     {"residual_bias", residual_bias},
                                     {"weight", weight},
                                     {"before", before}}) {
    require_packs(name, tensor);
  }
  if (std::min({front, back, margin}) < 0 ||
      (reflect && margin >= std::min(x.size(3), x.size(4)) << upsample)) {
    fail(kOp, "the padding does not fit x of shape ", shape_name(x.sizes()));
  }

  const auto side = [&](int axis) { return (x.size(axis) << upsample) + 2 * margin; };
  const std::vector<int64_t> shape{x.size(0), channels, front + earlier + x.size(2) + back, side(3),
                                   side(4)};
  const int64_t pixels = shape[0] * shape[2] * shape[3] * shape[4];
  if (pixels > INT_MAX) fail(kOp, "the tensors are too large for one launch");
  const auto maps = [&](Sizes of) {
    return allocate_strided(kOp, x, of, strides_by_pixel(of, channels), x.scalar_type());
  };
  std::vector<Tensor> results{maps(shape)};
  if (keeps_sum) results.push_back(maps(x.sizes()));
  if constexpr (kHasCuda) {
    const Frames frames{int(x.size(2)), int(x.size(3)), int(x.size(4)), int(shape[2]),
                        int(shape[3]),  int(shape[4]),  int(front),     int(earlier),
                        int(margin),    reflect,        upsample};
    cuda::run({checks.dtype, int(channels), int(pixels), frames, data_of(x), data_of(bias),
               data_of(residual), data_of(residual_bias), data_of(weight), data_of(before),
               data_of(results[0]), keeps_sum ? data_of(results[1]) : nullptr, Norm(norm),
               order_of(order, channels), float(eps), float(factor), silu},
              OnDevice(x).stream);
  }
  return results;
}

void define(const Library& library) {
  library.op<channel_norm>(
      kOp,
      "(Tensor x, Tensor? bias, Tensor? residual, Tensor? residual_bias, Tensor? weight, "
      "Tensor? before, int norm, int[] order, float factor, float eps, bool silu, int front, "
      "int back, int margin, bool reflect, bool upsample, bool keeps_sum) -> Tensor[]");
  library.limit("most_bytes_of_pixel", kPackBytes * kThreads);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
