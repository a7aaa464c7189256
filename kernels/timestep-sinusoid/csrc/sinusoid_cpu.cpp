// The embedding and its backward on the CPU. The products are native. exp, sin and cos are torch's
// own ops, whose bytes depend on its math library and on the processor.
#include <algorithm>

#include "sinusoid.h"
#include "vendor/core/cpu.h"
#include "vendor/core/tensor.h"

namespace samebits::cpu {
namespace {

Tensor floats(Sizes sizes) { return torch::stable::empty(sizes, ScalarType::Float); }

Tensor aten(const char* op, const Tensor& argument) {
  StableIValue stack[] = {torch::stable::detail::from(argument)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(op, "", stack, TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

template <typename F>
void for_each_row(const Sinusoid& s, F&& f) {
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) f(row);
  };
  torch::stable::parallel_for(0, s.timesteps.count, ceil_div(kGrain, s.half + 1), run);
}

Tensor make_frequencies(const Sinusoid& s) {
  const Tensor exponents = floats({s.half});
  float* exponent = exponents.mutable_data_ptr<float>();
  for (int64_t i = 0; i < s.half; ++i) {
    exponent[i] = s.log_factor * static_cast<float>(i) / static_cast<float>(s.divisor);
  }
  return aten("aten::exp", exponents);
}

Tensor make_angles(const Sinusoid& s, const float* frequency) {
  const Tensor angles = floats({s.timesteps.count, s.half});
  float* angle = angles.mutable_data_ptr<float>();
  for_each_row(s, [&](int64_t row) {
    const float timestep = s.timesteps[row], scale = s.scale;
    std::transform(frequency, frequency + s.half, angle + row * s.half,
                   [=](float f) { return scale * (timestep * f); });
  });
  return angles;
}

// The frequencies, and the contiguous (timesteps, half) sines and cosines.
class Waves {
 public:
  explicit Waves(const Sinusoid& s) : frequencies_(make_frequencies(s)) {
    frequency = frequencies_.const_data_ptr<float>();
    const Tensor angles = make_angles(s, frequency);
    sin = (sines_ = aten("aten::sin", angles)).const_data_ptr<float>();
    cos = (cosines_ = aten("aten::cos", angles)).const_data_ptr<float>();
  }

  const float *frequency, *sin, *cos;

 private:
  Tensor frequencies_, sines_, cosines_;
};

}  // namespace

void embed(const Sinusoid& s) {
  const Waves waves(s);
  for_each_row(s, [&](int64_t row) {
    float* out = s.embedding.at<float>(row, 0);
    std::copy_n(waves.sin + row * s.half, s.half, out + s.sin_column);
    std::copy_n(waves.cos + row * s.half, s.half, out + s.cos_column);
    if (s.padded) out[2 * s.half] = 0;
  });
}

// In float64, which keeps a plain loop well within the bound that the GPU's tree of sums has.
void embed_backward(const Sinusoid& s, float* timesteps_grad) {
  const Waves waves(s);
  for_each_row(s, [&](int64_t row) {
    const float *sin = waves.sin + row * s.half, *cos = waves.cos + row * s.half;
    double sum = 0;
    for (int64_t i = 0; i < s.half; ++i) {
      const double sin_grad = *s.embedding.at<float>(row, s.sin_column + i);
      const double cos_grad = *s.embedding.at<float>(row, s.cos_column + i);
      sum += waves.frequency[i] * (sin_grad * cos[i] - cos_grad * sin[i]);
    }
    timesteps_grad[row] = static_cast<float>(s.scale * sum);
  });
}

}  // namespace samebits::cpu
