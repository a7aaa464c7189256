// Checks the arguments, allocates the result, and registers the op with torch.
#include "job.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/maps/checks.h"

namespace samebits {
namespace {

constexpr const char* kOp = "convolve";

Video video_of(const char* name, const Tensor& maps) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(maps.const_data_ptr()) % 16 == 0;
  if (maps.dim() != 5 || !maps.numel() || !has_pitch(maps, maps.size(1)) || !is_aligned) {
    fail(kOp, name, " has shape ", shape_name(maps.sizes()), " and strides ",
         shape_name(maps.strides()), "; expected five axes, channels-last and aligned to 16 bytes");
  }
  const auto size = [&](int axis) { return int(maps.size(axis)); };
  return {data_of(maps), size(0), size(2), size(3), size(4), size(1)};
}

Tensor convolve(Tensor x, Tensor weight, Optional bias, Optional before, int64_t front,
                int64_t back, bool has_margin, bool upsample, int64_t chunk, int64_t tune) {
  const MapChecks checks(kOp, x);
  if (!x.is_cuda()) fail(kOp, "x is on ", device_name(x), "; expected a Hopper GPU");
  const Video in = video_of("x", x), taps = video_of("weight", weight);
  const Video earlier = before ? video_of("before", *before) : Video{};
  checks.require("weight", weight, {taps.samples, in.channels, taps.frames, kSide, kSide});
  checks.require("bias", bias, {taps.samples});
  checks.require("before", before, {in.samples, in.channels, earlier.frames, in.height, in.width});
  if (!is_contiguous(bias) || reinterpret_cast<uintptr_t>(data_of(bias)) % 16) {
    fail(kOp, "bias is strided, or not aligned to 16 bytes");
  }
  if (chunk != 64 && chunk != 128) fail(kOp, "chunk is ", chunk, "; expected 64 or 128");
  if (upsample && !has_margin) fail(kOp, "upsample needs a margin");

  const auto side = [&](int64_t size) { return (size << upsample) - (has_margin ? 0 : kSide - 1); };
  const int64_t frames = front + earlier.frames + in.frames + back - taps.frames + 1;
  const std::vector<int64_t> shape{in.samples, taps.samples, frames, side(in.height), side(in.width)};
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail(kOp, "x has shape ", shape_name(x.sizes()), ", which is smaller than the taps");
  }
  const Tensor out =
      allocate_strided(kOp, x, shape, strides_by_pixel(shape, shape[1]), x.scalar_type());
  if constexpr (kHasCuda) {
    cuda::convolve({checks.dtype, in, earlier, video_of("out", out), taps.data, data_of(bias),
                    taps.frames, int(front), has_margin, upsample, int(chunk), int(tune)},
                   OnDevice(x).stream);
  }
  return out;
}

void define(const Library& library) {
  library.op<convolve>(kOp,
                       "(Tensor x, Tensor weight, Tensor? bias, Tensor? before, int front, int back, "
                       "bool has_margin, bool upsample, int chunk, int tune=0) -> Tensor");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
