// The checks and copies that operands.h declares. Every backend compiles them.
#include "operands.h"

#include <numeric>

namespace samebits {

bool is_row_major(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  // Even a second axis of length 1 can make torch take the layout for channels-last.
  if (sizes.size() > 2 && strides[1] <= strides.back()) return false;
  int64_t inner = 0;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] < 2) continue;
    if (strides[axis] <= inner) return false;
    inner = strides[axis];
  }
  return true;
}

bool is_aligned(const Optional& tensor) {
  if (!tensor) return true;
  const auto address = reinterpret_cast<uintptr_t>(tensor->const_data_ptr());
  return address % (kGroup * tensor->element_size()) == 0 || !tensor->is_contiguous();
}

bool rms_norm_has_our_order(const Tensor& x, const Optional& weight) {
  return is_row_major(x) && x.sizes().back() % kGroup == 0 && is_aligned(x) && is_aligned(weight);
}

Tensor flattened(const Tensor& tensor, int64_t rank) {
  if (!tensor.defined() || tensor.dim() == rank || tensor.dim() < rank - 1) return tensor;
  const Sizes sizes = tensor.sizes();
  const auto kept = sizes.end() - (rank - 1);
  std::vector<int64_t> merged{std::accumulate(sizes.begin(), kept, int64_t{1}, std::multiplies{})};
  merged.insert(merged.end(), kept, sizes.end());
  return torch::stable::reshape(tensor, merged);
}

Batch rows_to_write(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes();
  const int64_t width = sizes.back(), rows = sizes.size() > 1 ? sizes[sizes.size() - 2] : 1;
  return {tensor.mutable_data_ptr(), rows * width, width, 1, width};
}

Operands::Operands(const char* op, const char* name, const Tensor& tensor)
    : Leading(op, name, tensor, 3, "(batch, positions, width)"),
      rows{tensor.size(0), tensor.size(1)},
      width(tensor.size(2)) {
  require_width(name, width);
  if (rows.count() > INT32_MAX) fail(op, name, " has ", rows.count(), " rows; expected under 2^31");
}

void Operands::require_width(const char* of, int64_t columns, int64_t most) const {
  if (columns > 0 && columns % kColumns == 0 && columns <= most) return;
  fail(op, of, " has ", columns, " columns; expected a positive multiple of ", kColumns,
       most == INT32_MAX ? "" : " up to " + std::to_string(most));
}

void Operands::require_as(const char* other_name, const Tensor& other, Sizes sizes,
                          ScalarType type) const {
  require_same_device(op, other_name, other, name, tensor);
  if (other.scalar_type() != type) {
    fail(op, other_name, " has dtype ", dtype_name(other), "; expected ", toString(type));
  }
  if (other.dim() != static_cast<int64_t>(sizes.size())) {
    fail(op, other_name, " has shape ", shape_name(other.sizes()), "; expected ", sizes.size(),
         sizes.size() == 1 ? " axis" : " axes");
  }
  if (!other.sizes().equals(sizes)) {
    fail(op, other_name, " has shape ", shape_name(other.sizes()), "; expected ",
         shape_name(sizes));
  }
}

Batch Operands::read(const char* other_name, const Optional& other, Sizes sizes, bool is_float) {
  if (!other) return {};
  require_as(other_name, *other, sizes, is_float ? ScalarType::Float : tensor.scalar_type());
  const Batch batch = batch_to_read(*other);
  const bool packed = batch.is_packed<Half, kColumns>();
  return packed || !tensor.is_cuda() ? batch : batch_to_read(copy_of(*other));
}

Tensor Operands::copy_of(const Tensor& other) {
  Tensor copy = allocate(op, other, other.sizes());
  return copies_.emplace_back(torch::stable::copy_(copy, other));
}

void Operands::choose_by(const Optional& choice) {
  if (!choice) return;
  const int64_t batches = length(*choice, 0) == 1 ? 1 : rows.batches;
  require_as("choice", *choice, {batches, rows.positions}, ScalarType::Bool);
  rows.choice = matrix_to_read(*choice);
  if (batches == 1) rows.choice.row_stride = 0;
  rows.choices = 2;
}

Modulation Operands::modulation(const char* values_name, const Optional& values,
                                const char* table_name, const Optional& table, bool float_table) {
  if (!values) {
    if (table) fail(op, table_name, " is given without ", values_name);
    return {};
  }
  const bool per_row = rows.choices == 1 && values->dim() == 3 && values->size(1) != 1;
  const int64_t vectors = per_row ? rows.positions : rows.choices;
  return {read(values_name, values, {rows.batches, vectors, width}),
          read(table_name, table, {width}, float_table), per_row};
}

Batch Gradients::next(const Optional& like) {
  if (wanted_ & 1) {
    if (!like) fail(leading_.op, "a gradient is wanted for an argument that is None");
    return next_or_scratch(*like);
  }
  wanted_ >>= 1;
  return {};
}

Batch Gradients::next_or_scratch(const Tensor& like) {
  std::vector<Tensor>& owner = wanted_ & 1 ? results : scratch_;
  wanted_ >>= 1;
  return rows_to_write(owner.emplace_back(allocate(leading_.op, like, like.sizes())));
}

Allocate Gradients::scratch() {
  return [this](int64_t bytes) {
    scratch_.push_back(allocate(leading_.op, leading_.tensor, {bytes}, ScalarType::Byte));
    return scratch_.back().mutable_data_ptr();
  };
}

}  // namespace samebits
