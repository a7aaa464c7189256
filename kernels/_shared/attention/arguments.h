// From torch's tensors to a job. It keeps alive whatever it has to copy or allocate for one.
//
// The Python package checks users' arguments. The checks here keep a direct call of an op inside
// its tensors.
#pragma once

#include <tuple>

#include "../core/tensor.h"
#include "job.h"

namespace samebits {

class Arguments {
 public:
  using Three = std::tuple<Tensor, Tensor, Tensor>;

  Attention job{};

  Arguments(const char* op, const Tensor& q, const Tensor& k, const Tensor& v, double scale,
            bool may_group = false)
      : op_(op), q_(q), k_(k), v_(v) {
    for (const auto& [name, x] : {std::pair{"q", &q}, std::pair{"k", &k}}) {
      require_tensor(op, name, *x);
      job.dtype = floating_dtype(op, name, *x);
      if (job.dtype == Dtype::kFloat32 || x->dim() != 4 ||
          (x->size(3) != 64 && x->size(3) != 128) ||
          std::max({x->size(0), x->size(1), x->size(2)}) > kLongestAxis) {
        fail(op, name, " is ", dtype_name(*x), " ", shape_name(x->sizes()),
             "; expected bfloat16 or float16 (B, heads, N, 64 or 128), with no axis over 2^30");
      }
    }
    const auto size = [](const Tensor& x, int axis) { return static_cast<int>(x.size(axis)); };
    job.shape = {size(q, 0), size(q, 1), size(q, 2), size(k, 2), size(q, 3)};
    if ((q.numel() == 0) != (k.numel() == 0)) fail(op, "one of q and k is empty; expected neither");
    const bool is_grouped = may_group && k.numel() && q.size(1) % k.size(1) == 0;
    job.group = is_grouped ? size(q, 1) / size(k, 1) : 1;
    job.q = heads("q", q, job.shape.queries);
    job.k = heads("k", k, job.shape.keys, job.group);
    job.v = heads("v", v, job.shape.keys, job.group);
    job.scale = scale;
  }

  Tensor new_output() {
    const Tensor out = allocate_like(q_);
    job.out = heads("out", out, job.shape.queries);
    return out;
  }

  Tensor new_lse() {
    const Tensor lse = allocate({q_.size(0), q_.size(1), q_.size(2)}, ScalarType::Float);
    job.lse = lse.mutable_data_ptr<float>();
    return lse;
  }

  // Takes what a backward reads, and allocates the gradients of q, k and v and its scratch.
  std::pair<Three, Gradients> new_gradients(const Tensor& grad, const Tensor& out,
                                            const Tensor& lse, bool on_hopper) {
    const Shape& shape = job.shape;
    job.out = heads("out", out, shape.queries);
    job.lse = floats("lse", lse, {shape.batches, shape.heads, shape.queries});
    const Tensor q = allocate_like(q_), k = allocate_like(k_), v = allocate_like(v_);
    const int64_t blocks = shape.all_heads() * shape.query_blocks();
    return {
        {q, k, v},
        {heads("the gradient", grad, shape.queries), heads("q.grad", q, shape.queries),
         heads("k.grad", k, shape.keys), heads("v.grad", v, shape.keys), scratch<RowTerms>(blocks),
         on_hopper ? scratch<float>(blocks * kBlock * shape.head_size) : nullptr,
         on_hopper ? scratch<int>(1 + blocks) : nullptr}};
  }

  template <typename T>
  const T* contiguous(const char* name, const Tensor& given, Sizes sizes, ScalarType dtype) {
    require(name, given, sizes, dtype);
    const Tensor tensor = given.is_contiguous() ? given : contiguous_copy(given);
    return static_cast<const T*>(tensor.const_data_ptr());
  }

  float* floats(const char* name, const Tensor& given, Sizes sizes) {
    return const_cast<float*>(contiguous<float>(name, given, sizes, ScalarType::Float));
  }

  void require(const char* name, const Tensor& x, Sizes sizes, ScalarType dtype) const {
    require_same_device(op_, name, x, "q", q_);
    if (x.sizes().equals(sizes) && x.scalar_type() == dtype) return;
    fail(op_, name, " is ", dtype_name(x), " ", shape_name(x.sizes()), "; expected ",
         torch::headeronly::toString(dtype), " ", shape_name(sizes));
  }

  Tensor allocate(Sizes sizes, ScalarType dtype) const {
    return samebits::allocate(op_, q_, sizes, dtype);
  }

  template <typename T>
  T* scratch(int64_t count) {
    const int64_t bytes = count * sizeof(T);
    return static_cast<T*>(
        kept_.emplace_back(allocate({bytes}, ScalarType::Byte)).mutable_data_ptr());
  }

 protected:
  const char* op_;

 private:
  static constexpr int64_t kElementBytes = 2, kAlignment = 16, kLongestAxis = 1 << 30;

  // TMA wants rows that are contiguous and aligned to 16 bytes. Anything else is copied.
  Heads heads(const char* name, const Tensor& given, int rows, int group = 1) {
    const Shape& shape = job.shape;
    require(name, given, {shape.batches, shape.heads / group, rows, shape.head_size},
            q_.scalar_type());
    const Tensor tensor = is_aligned(given) ? given : contiguous_copy(given);
    const auto bytes = [&](int axis) {
      return kElementBytes * (tensor.size(axis) > 1 ? tensor.stride(axis) : shape.head_size);
    };
    return {static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())), bytes(0), bytes(1),
            bytes(2)};
  }

  // As torch's empty_like, which is what cuDNN's attention returns. Contiguous if that would leave
  // gaps between a row's channels. _sdpa.py does the same.
  Tensor allocate_like(const Tensor& x) const {
    if (x.stride(3) == 1) {
      try {
        const Tensor like = torch::stable::empty_like(x);
        if (like.stride(3) == 1) return like;
      } catch (const std::runtime_error&) {
        fail<std::runtime_error>(op_, "CUDA out of memory. Could not allocate ",
                                 shape_name(x.sizes()));
      }
    }
    return allocate(x.sizes(), x.scalar_type());
  }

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

  const Tensor &q_, &k_, &v_;
  std::vector<Tensor> kept_;
};

}  // namespace samebits
