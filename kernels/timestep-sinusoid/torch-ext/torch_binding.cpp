// Checks the arguments, allocates the results, and registers the ops with torch.
#include <cmath>

#include "registration.h"
#include "sinusoid.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

constexpr const char* kOp = "timestep_sinusoid";

// All but the embedding itself.
Sinusoid describe(const Tensor& timesteps, int64_t width, bool flip, double shift, double scale,
                  double period) {
  require_tensor(kOp, "timesteps", timesteps);
  if (timesteps.dim() != 1) {
    fail(kOp, "timesteps has shape ", shape_name(timesteps.sizes()), "; expected one dimension");
  }
  const ScalarType dtype = timesteps.scalar_type();
  if (!Timesteps::dispatch(dtype, [](auto) {})) {
    fail(kOp, "timesteps has dtype ", dtype_name(timesteps),
         "; expected a float of 16 to 64 bits, a signed integer, uint8 or bool");
  }
  if (width < 0) fail(kOp, "embedding_dim is ", width, "; expected 0 or more");
  if (period <= 0) fail(kOp, "max_period is ", period, "; expected more than 0");

  Sinusoid s{{timesteps.const_data_ptr(), timesteps.size(0), timesteps.stride(0), dtype}};
  s.half = width / 2;
  s.sin_column = flip ? s.half : 0;
  s.cos_column = flip ? 0 : s.half;
  s.padded = width % 2;
  s.log_factor = static_cast<float>(-std::log(period));
  s.divisor = s.half - shift;
  s.scale = static_cast<float>(scale);
  return s;
}

Tensor forward(Tensor timesteps, int64_t width, bool flip, double shift, double scale,
               double period) {
  Sinusoid s = describe(timesteps, width, flip, shift, scale, period);
  const Tensor embedding = allocate(kOp, timesteps, {s.timesteps.count, width}, ScalarType::Float);
  if (nothing_to_compute(embedding)) return embedding;
  s.embedding = matrix_to_write(embedding);
  if (timesteps.is_cpu()) {
    cpu::embed(s);
  } else if constexpr (kHasCuda) {
    cuda::embed(s, OnDevice(timesteps).stream);
  }
  return embedding;
}

// The result is in float32, whatever the dtype of the timesteps.
Tensor backward(Tensor grad, Tensor timesteps, bool flip, double shift, double scale,
                double period) {
  require_same_device(kOp, "the gradient", grad, "timesteps", timesteps);
  if (grad.scalar_type() != ScalarType::Float || grad.dim() != 2 ||
      grad.size(0) != timesteps.numel()) {
    fail(kOp, "the gradient is ", dtype_name(grad), " ", shape_name(grad.sizes()),
         "; expected float32 with a row for each of ", timesteps.numel(), " timesteps");
  }
  Sinusoid s = describe(timesteps, grad.size(1), flip, shift, scale, period);
  const Tensor result = allocate(kOp, grad, {s.timesteps.count});
  if (s.timesteps.count == 0) return result;
  s.embedding = matrix_to_read(grad);
  if (grad.is_cpu()) {
    cpu::embed_backward(s, result.mutable_data_ptr<float>());
  } else if constexpr (kHasCuda) {
    cuda::embed_backward(s, result.mutable_data_ptr<float>(), OnDevice(grad).stream);
  }
  return result;
}

void define(const Library& library) {
  const std::string options =
      "bool flip_sin_to_cos, float downscale_freq_shift, float scale, float max_period) -> Tensor";
  library.op<forward>(kOp, "(Tensor timesteps, SymInt embedding_dim, " + options);
  library.op<backward>("timestep_sinusoid_backward", "(Tensor grad, Tensor timesteps, " + options);
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
