// Checks the arguments, allocates the results, and registers the ops with torch.
#include "norm.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/maps/checks.h"

namespace samebits {
namespace {

constexpr const char *kNorm = "group_norm", *kAdd = "add_bias";

bool is_dense(const Optional& maps) {
  return is_contiguous(maps) || has_pitch(*maps, maps->size(1));
}

Maps maps_of(const Optional& dense) { return {data_of(dense), !is_contiguous(dense)}; }

Extent extent_of(const Tensor& x) {
  return {x.size(0), x.size(1), x.numel() / x.size(0) / x.size(1)};
}

Tensor allocate_maps(const char* op, const Tensor& x, Sizes shape, bool channels_last) {
  if (!channels_last) return allocate(op, x, shape);
  return allocate_strided(op, x, shape, strides_by_pixel(shape, shape[1]), x.scalar_type());
}

Optional group_norm(Tensor x, Optional weight, Optional bias, int64_t groups, double eps, bool silu,
                    bool channels_last, bool rounds_moments) {
  const MapChecks checks(kNorm, x);
  checks.require_vector("weight", weight);
  checks.require_vector("bias", bias);
  if (groups < 1 || x.size(1) % groups) {
    fail(kNorm, "num_groups is ", groups, "; expected a divisor of x's ", x.size(1), " channels");
  }
  // torch has other formulas for a single pixel, and for a norm with neither weight nor bias.
  if (!x.is_cuda() || !x.numel() || extent_of(x).pixels == 1 || !(weight || bias)) return {};
  if (!is_dense(x) || !is_contiguous(weight) || !is_contiguous(bias)) return {};

  const Tensor out = allocate_maps(kNorm, x, x.sizes(), channels_last);
  if constexpr (kHasCuda) {
    const OnDevice device(x);
    const Extent extent = extent_of(x);
    const Tensor planes = x.is_contiguous() ? x : allocate(kNorm, x, x.sizes());
    if (!x.is_contiguous()) {
      cuda::add({checks.dtype, extent, maps_of(x)}, 0, maps_of(planes), device.stream);
    }
    const Norm job{checks.dtype,    extent,        groups, data_of(planes),
                   data_of(weight), data_of(bias), eps,    rounds_moments};
    const auto floats = [&](Sizes shape) { return allocate(kNorm, x, shape, ScalarType::Float); };
    const Tensor scratch = floats({extent.samples, groups, kScratchOfGroup});
    const Tensor table = floats({extent.samples, extent.channels, 2});
    Affine* affines = static_cast<Affine*>(data_of(table));
    cuda::find_affines(job, static_cast<float*>(data_of(scratch)), affines, device.stream);
    cuda::normalize(job, affines, silu, maps_of(out), device.stream);
  }
  return out;
}

Optional add_bias(Tensor x, Optional bias, Optional residual, Optional residual_bias, bool upsample,
                  bool channels_last) {
  const MapChecks checks(kAdd, x);
  checks.require_sum(bias, residual, residual_bias);
  if (upsample && x.dim() != 4) {
    fail(kAdd, "x has shape ", shape_name(x.sizes()), "; upsample needs (N, C, H, W)");
  }
  if (!x.is_cuda() || !x.numel() || (upsample && !channels_last)) return {};
  if (!is_dense(x) || !is_dense(residual)) return {};
  if (!is_contiguous(bias) || !is_contiguous(residual_bias)) return {};

  std::vector<int64_t> shape = x.sizes().vec();
  if (upsample) shape[2] *= 2, shape[3] *= 2;
  const Tensor out = allocate_maps(kAdd, x, shape, channels_last);
  if constexpr (kHasCuda) {
    const Sum job{checks.dtype,      extent_of(x),  maps_of(x),
                  maps_of(residual), data_of(bias), data_of(residual_bias)};
    cuda::add(job, upsample ? x.size(3) : 0, maps_of(out), OnDevice(x).stream);
  }
  return out;
}

void define(const Library& library) {
  library.forward<group_norm>(kNorm,
                              "Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, "
                              "bool silu, bool channels_last, bool rounds_moments");
  library.forward<add_bias>(kAdd,
                            "Tensor x, Tensor? bias, Tensor? residual, Tensor? residual_bias, "
                            "bool upsample, bool channels_last");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
