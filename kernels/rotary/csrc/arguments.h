// A tensor argument as rows of channels, and the checks on it.
#pragma once

#include <numeric>

#include "rotary.h"
#include "vendor/core/tensor.h"

namespace samebits {

// Axes count from the last, as broadcasting does: axis 0 is the channels.
class Argument {
 public:
  const char* const op;
  const char* const name;
  const Tensor& tensor;
  const Sizes sizes, strides;
  const ScalarType dtype;

  Argument(const char* op, const char* name, const Tensor& tensor)
      : op(op),
        name(name),
        tensor((require_tensor(op, name, tensor), tensor)),
        sizes(tensor.sizes()),
        strides(tensor.strides()),
        dtype(tensor.scalar_type()) {
    if (dtype != ScalarType::BFloat16 && dtype != ScalarType::Half && dtype != ScalarType::Float &&
        dtype != ScalarType::Double) {
      refuse_dtype("bfloat16, float16, float32 or float64");
    }
  }

  int rank() const { return sizes.size(); }
  int64_t size(int axis) const { return axis < rank() ? sizes[rank() - 1 - axis] : 1; }
  int64_t stride(int axis) const { return size(axis) == 1 ? 0 : strides[rank() - 1 - axis]; }

  Channels to_read(int64_t channel = 0) const { return from(tensor.const_data_ptr(), channel); }
  Channels to_write(int64_t channel = 0) const { return from(tensor.mutable_data_ptr(), channel); }

  // The axes before the channels, innermost in memory first. One with no stride keeps its place.
  // _fakes.py orders them alike.
  std::vector<int> row_axes() const {
    std::vector<int> axes(std::max(rank() - 1, 0));
    std::iota(axes.begin(), axes.end(), 1);
    const auto depth = [&](int axis) { return std::pair(stride(axis), axis); };
    for (auto a = axes.begin(); a != axes.end(); ++a) {
      for (auto b = a + 1; b != axes.end(); ++b) {
        if (stride(*a) && stride(*b) && depth(*b) < depth(*a)) std::iter_swap(a, b);
      }
    }
    return axes;
  }

  void require_like(const Argument& other) const {
    require_same_device(op, name, tensor, other.name, other.tensor);
    if (dtype != other.dtype) refuse_dtype(dtype_name(other.tensor), ", like ", other.name);
  }

  void require_shape_of(const Argument& other) const {
    if (!sizes.equals(other.sizes)) refuse_shape(shape_name(other.sizes), ", like ", other.name);
  }

  // Each axis from `first_axis` on must be 1, missing, or as long as the other's.
  void require_broadcast_to(const Argument& other, int first_axis) const {
    bool fits = rank() <= other.rank();
    for (int axis = first_axis; axis < rank(); ++axis) {
      fits &= size(axis) == 1 || size(axis) == other.size(axis);
    }
    if (fits) return;
    refuse_shape(first_axis ? "its leading axes" : "it", " to broadcast to ", other.name, "'s ",
                 shape_name(other.sizes));
  }

  template <typename... Parts>
  [[noreturn]] void refuse_shape(const Parts&... expected) const {
    fail(op, name, " has shape ", shape_name(sizes), "; expected ", expected...);
  }

  template <typename... Parts>
  [[noreturn]] void refuse_dtype(const Parts&... expected) const {
    fail(op, name, " has dtype ", dtype_name(tensor), "; expected ", expected...);
  }

 private:
  Channels from(const void* data, int64_t channel) const {
    const int64_t bytes = channel * stride(0) * tensor.element_size();
    return {static_cast<char*>(const_cast<void*>(data)) + bytes, stride(0)};
  }
};

// `wide` must be `narrow`, or float32 beside a half type. functions.py widens other mixtures.
inline void require_widening(const Argument& wide, ScalarType narrow) {
  if (wide.dtype == narrow) return;
  const bool is_half = narrow == ScalarType::BFloat16 || narrow == ScalarType::Half;
  if (is_half && wide.dtype == ScalarType::Float) return;
  wide.refuse_dtype(torch::headeronly::toString(narrow), is_half ? " or Float" : "");
}

// Checks a table against q or k, and returns the number of pairs.
inline int64_t count_pairs(const Argument& table, const Argument& x, bool wide) {
  require_same_device(x.op, table.name, table.tensor, x.name, x.tensor);
  if (table.rank() == 0) table.refuse_shape("an axis of columns");
  table.require_broadcast_to(x, 1);
  if (wide && table.size(0) % 2) table.refuse_shape("an even number of columns");
  const int64_t pairs = wide ? table.size(0) / 2 : table.size(0);
  if (2 * pairs > x.size(0)) {
    table.refuse_shape("at most ", wide ? x.size(0) : x.size(0) / 2, " columns, one for each ",
                       wide ? "of the " : "pair of the ", x.size(0), " channels of ", x.name);
  }
  return pairs;
}

// Like torch's own ops, this finds the overlaps that show without a search.
inline void require_safe_to_write(const Argument& out, const Argument& other, bool may_be_it) {
  if (out.tensor.numel() == 0) return;
  const char* start = static_cast<const char*>(out.to_read().data);
  const char* other_start = static_cast<const char*>(other.to_read().data);
  bool same = start == other_start;
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (out.size(axis) > 1 && out.stride(axis) == 0) {
      fail(out.op, out.name, " is expanded; expected memory for each of its elements");
    }
    same &= out.stride(axis) == other.stride(axis);
  }
  if (is_meta(out.tensor)) return;  // It has no address.
  const int64_t element = out.tensor.element_size();
  const bool overlap =
      start == other_start || (out.tensor.is_contiguous() && other.tensor.is_contiguous() &&
                               start < other_start + other.tensor.numel() * element &&
                               other_start < start + out.tensor.numel() * element);
  if (overlap && !(same && may_be_it)) {
    fail(out.op, out.name, " overlaps ", other.name, "; expected ",
         may_be_it ? "the very same elements, or none of them" : "memory of its own");
  }
}

}  // namespace samebits
