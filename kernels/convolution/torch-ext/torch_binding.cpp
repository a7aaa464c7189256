// Checks the arguments, allocates the result, and registers the op with torch.
#include "job.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/maps/checks.h"

namespace samebits {
namespace {

constexpr const char *kOp = "convolve", *kArrange = "arrange";

bool is_aligned(const Optional& tensor) {
  return reinterpret_cast<uintptr_t>(data_of(tensor)) % 16 == 0;
}

Video video_of(const char* name, const Tensor& maps) {
  if (maps.dim() != 5 || !maps.numel() || !has_pitch(maps, maps.size(1)) || !is_aligned(maps)) {
    fail(kOp, name, " has shape ", shape_name(maps.sizes()), " and strides ",
         shape_name(maps.strides()), "; expected five axes, channels-last and aligned to 16 bytes");
  }
  const auto size = [&](int axis) { return int(maps.size(axis)); };
  return {data_of(maps), size(0), size(2), size(3), size(4), size(1)};
}

Tensor convolve(Tensor x, Tensor weight, Optional bias, Optional before, Optional residual,
                int64_t front, int64_t back, bool has_margin, bool upsample, int64_t chunk,
                bool channels_first) {
  const MapChecks checks(kOp, x);
  if (!x.is_cuda()) fail(kOp, "x is on ", device_name(x), "; expected a Hopper GPU");
  const Video in = video_of("x", x), taps = video_of("weight", weight);
  const Video earlier = before ? video_of("before", *before) : Video{};
  checks.require("weight", weight, {taps.samples, in.channels, taps.frames, kSide, kSide});
  checks.require("bias", bias, {taps.samples});
  checks.require("before", before, {in.samples, in.channels, earlier.frames, in.height, in.width});
  if (!is_contiguous(bias) || !is_aligned(bias)) {
    fail(kOp, "bias is strided, or not aligned to 16 bytes");
  }
  const bool is_half = x.element_size() == 2;
  if (chunk != 128 && !(chunk == 64 && is_half)) {
    fail(kOp, "chunk is ", chunk, "; expected 128, or 64 in half floats");
  }
  if (upsample && !has_margin) fail(kOp, "upsample needs a margin");

  const auto side = [&](int64_t size) { return (size << upsample) - (has_margin ? 0 : kSide - 1); };
  const int64_t frames = front + earlier.frames + in.frames + back - taps.frames + 1;
  const std::vector<int64_t> shape{in.samples, taps.samples, frames, side(in.height),
                                   side(in.width)};
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail(kOp, "x has shape ", shape_name(x.sizes()), ", which is smaller than the taps");
  }
  if (channels_first && (shape[4] % 4 || !is_half)) {
    fail(kOp, "channels_first needs half floats, and a width that 4 divides");
  }
  checks.require("residual", residual, shape);
  if (residual && !(is_aligned(residual) && (channels_first ? residual->is_contiguous()
                                                            : has_pitch(*residual, shape[1])))) {
    fail(kOp, "residual is not laid out like the result, or not aligned to 16 bytes");
  }
  const Tensor out =
      channels_first
          ? allocate(kOp, x, shape)
          : allocate_strided(kOp, x, shape, strides_by_pixel(shape, shape[1]), x.scalar_type());
  if constexpr (kHasCuda) {
    const Video result{data_of(out),  in.samples,    int(frames),
                       int(shape[3]), int(shape[4]), taps.samples};
    cuda::convolve({checks.dtype, in, earlier, result, taps.data, data_of(bias), data_of(residual),
                    taps.frames, int(front), has_margin, upsample, int(chunk), channels_first},
                   OnDevice(x).stream);
  }
  return out;
}

Tensor arrange(Tensor weight, int64_t skipped) {
  const Dtype dtype = floating_dtype(kArrange, "weight", weight);
  if (!weight.is_cuda() || weight.dim() != 3 || !weight.numel() || !weight.is_contiguous() ||
      weight.size(2) > kMostTaps || skipped < 0 || skipped >= weight.size(2)) {
    fail(kArrange, "the kernel does not take a weight of shape ", shape_name(weight.sizes()));
  }
  const int outputs = weight.size(0), channels = weight.size(1), taps = weight.size(2);
  const Tensor out = allocate(kArrange, weight, {outputs, taps - skipped, channels});
  if constexpr (kHasCuda) {
    cuda::arrange({dtype, data_of(weight), data_of(out), outputs, channels, taps, int(skipped)},
                  OnDevice(weight).stream);
  }
  return out;
}

void define(const Library& library) {
  library.op<convolve>(kOp,
                       "(Tensor x, Tensor weight, Tensor? bias, Tensor? before, Tensor? residual, "
                       "int front, int back, "
                       "bool has_margin, bool upsample, int chunk, bool channels_first) -> Tensor");
  library.op<arrange>(kArrange, "(Tensor weight, int skipped) -> Tensor");
  library.limit("most_taps", kMostTaps);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
