// The checks and copies that operands.h declares. Every backend compiles them.
#include "operands.h"

namespace samebits {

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
  return kept_.emplace_back(torch::stable::copy_(copy, other));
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
  const bool wanted = wanted_ & 1;
  wanted_ >>= 1;
  if (!wanted) return {};
  if (!like) fail(op, "a gradient is wanted for an argument that is None");
  return batch_to_write(results.emplace_back(allocate(op, *like, like->sizes())));
}

Allocate Gradients::scratch() {
  return [this](int64_t bytes) {
    return kept_.emplace_back(allocate(op, tensor, {bytes}, ScalarType::Byte)).mutable_data_ptr();
  };
}

}  // namespace samebits
