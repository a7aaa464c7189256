// From torch's tensors to a job. It keeps alive whatever it has to copy or allocate for one.
#pragma once

#include "attention.h"
#include "vendor/tensor.h"

namespace samebits {

class Arguments {
 public:
  Attention job{};

  Arguments(const char* op, const Tensor& q, const Tensor& k, const Tensor& v,
            const std::optional<Tensor>& table, const std::vector<int64_t>& layout, double scale)
      : op_(op), q_(q) {
    require_tensor(op, "q", q);
    job.dtype = floating_dtype(op, "q", q);
    if (job.dtype == Dtype::kFloat32 || q.dim() != 4 || q.size(3) != kHeadSize ||
        std::max({q.size(0), q.size(1), q.size(2)}) > kLongestAxis) {
      fail(op, "q is ", dtype_name(q), " ", shape_name(q.sizes()),
           "; expected bfloat16 or float16 (B, heads, N, 128), with no axis over 2^30");
    }
    const auto size = [&](int axis) { return static_cast<int>(q.size(axis)); };
    job.shape = {size(0), size(1), size(2)};
    job.q = heads("q", q), job.k = heads("k", k), job.v = heads("v", v);
    job.scale = scale;
    if (table) job.bias = bias(*table, layout);
  }

  // TMA wants rows that are contiguous and aligned to 16 bytes. Anything else is copied.
  Heads heads(const char* name, const Tensor& given) {
    require(name, given, q_.sizes(), q_.scalar_type());
    const Tensor tensor = is_aligned(given) ? given : contiguous_copy(given);
    const auto bytes = [&](int axis) {
      return kElementBytes * (tensor.size(axis) > 1 ? tensor.stride(axis) : kHeadSize);
    };
    return {static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())), bytes(0), bytes(1),
            bytes(2)};
  }

  float* floats(const char* name, const Tensor& given, Sizes sizes) {
    require(name, given, sizes, ScalarType::Float);
    const Tensor tensor = given.is_contiguous() ? given : contiguous_copy(given);
    return const_cast<float*>(tensor.const_data_ptr<float>());
  }

  Range blocks(const char* name, const std::vector<int64_t>& ends) const {
    if (ends.size() != 2 || ends[0] < 0 || ends[0] > ends[1] || ends[1] > job.shape.blocks()) {
      fail(op_, name, " is ", shape_name(ends), "; expected a range of the ", job.shape.blocks(),
           " blocks");
    }
    return {static_cast<int>(ends[0]), static_cast<int>(ends[1])};
  }

  Tensor allocate(Sizes sizes, ScalarType dtype) const {
    return samebits::allocate(op_, q_, sizes, dtype);
  }

  // Contiguous, or a transposed (B, N, heads, 128) if `x` is laid out so. _layout.py does the same.
  Tensor allocate_like(const Tensor& x) const {
    if (x.numel() == 0 || x.size(1) == 1 || x.size(2) == 1 || x.stride(1) >= x.stride(2)) {
      return allocate(x.sizes(), x.scalar_type());
    }
    const int64_t row = x.size(1) * kHeadSize;
    return allocate_strided(op_, x, x.sizes(), {x.size(2) * row, kHeadSize, row, 1},
                            x.scalar_type());
  }

  void* scratch(int64_t bytes) {
    return kept_.emplace_back(allocate({bytes}, ScalarType::Byte)).mutable_data_ptr();
  }

 private:
  static constexpr int64_t kElementBytes = 2, kAlignment = 16, kLongestAxis = 1 << 30;

  static bool is_aligned(const Tensor& x) {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t bytes = x.stride(axis) * kElementBytes;
      if (x.size(axis) > 1 && (bytes == 0 || bytes % kAlignment)) return false;
    }
    return x.stride(3) == 1 && reinterpret_cast<uintptr_t>(x.const_data_ptr()) % kAlignment == 0;
  }

  Tensor contiguous_copy(const Tensor& x) {
    return torch::stable::copy_(kept_.emplace_back(allocate(x.sizes(), x.scalar_type())), x);
  }

  void require(const char* name, const Tensor& x, Sizes sizes, ScalarType dtype) const {
    require_same_device(op_, name, x, "q", q_);
    if (x.sizes().equals(sizes) && x.scalar_type() == dtype) return;
    fail(op_, name, " is ", dtype_name(x), " ", shape_name(x.sizes()), "; expected ",
         torch::headeronly::toString(dtype), " ", shape_name(sizes));
  }

  Bias bias(const Tensor& table, const std::vector<int64_t>& layout) {
    const int64_t frames = table.dim() ? table.size(0) - 1 : 0;
    const auto fits = [&](int at, int64_t stop) {
      return layout[at] >= 0 && layout[at] < stop && layout[at + 1] > 0 &&
             layout[at + 1] <= (stop - layout[at]) / frames;
    };
    if (frames < 1 || layout.size() != 4 || !fits(2, job.shape.length) || !fits(0, layout[2])) {
      fail(op_, "the layout ", shape_name(layout), " of ", frames, " frames does not fit ",
           job.shape.length, " rows");
    }
    return {floats("table", table, {frames + 1, frames + 1}), Frames(layout[2], layout[3], frames),
            Frames(layout[0], layout[1], frames)};
  }

  const char* op_;
  const Tensor& q_;
  std::vector<Tensor> kept_;
};

}  // namespace samebits
