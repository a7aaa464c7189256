// Checks the arguments, allocates the results, and registers the ops with torch.
#include <functional>

#include "gather.h"
#include "registration.h"
#include "vendor/core/library.h"
#include "vendor/rows/row_index_checks.h"

namespace samebits {
namespace {

using Grad = std::optional<Tensor>;  // Missing for an output that was not used.

std::vector<Tensor> forward(const Tensor& table, const IndexArguments& arguments, int parts,
                            bool check) {
  const char* op = arguments.op;
  if (table.dim() != 2) {
    fail(op, "table has shape ", shape_name(table.sizes()), "; expected two dimensions");
  }
  if (table.size(1) % parts != 0) {
    fail(op, "table has ", table.size(1), " columns; expected ", parts, " times the hidden size");
  }
  Gather gather{floating_dtype(op, "table", table),
                arguments.describe(table.size(0), "table", table), table.size(1) / parts, parts,
                matrix_to_read(table)};
  if (table.is_cpu() || (check && table.is_cuda())) arguments.require_in_range(table.size(0));

  std::vector<Tensor> outputs;
  for (int p = 0; p < parts; ++p) {
    outputs.push_back(allocate(op, table, {gather.index.positions, gather.width}));
    gather.parts[p] = matrix_to_write(outputs[p]);
  }
  if (nothing_to_compute(outputs[0])) return outputs;
  if (table.is_cpu()) {
    cpu::gather_forward(gather);
  } else if constexpr (kHasCuda) {
    cuda::gather_forward(gather, OnDevice(table).stream);
  }
  return outputs;
}

Tensor backward(const std::vector<Grad>& grads, const IndexArguments& arguments, int64_t rows) {
  const char* op = arguments.op;
  const auto found = std::find_if(grads.begin(), grads.end(), std::mem_fn(&Grad::has_value));
  if (found == grads.end() || (*found)->dim() != 2) {
    fail(op, "the backward needs at least one gradient, of two dimensions");
  }
  const Tensor& first = **found;
  Gather gather{floating_dtype(op, "the gradient", first),
                arguments.describe(rows, "the gradient", first), first.size(1),
                static_cast<int>(grads.size())};
  for (int p = 0; p < gather.part_count; ++p) {
    if (!grads[p]) continue;
    const Tensor& grad = *grads[p];
    require_same_device(op, "a gradient", grad, "the first", first);
    if (grad.scalar_type() != first.scalar_type() || grad.dim() != 2 ||
        grad.size(0) != gather.index.positions || grad.size(1) != gather.width) {
      fail(op, "the gradient of output ", p, " is ", dtype_name(grad), " ",
           shape_name(grad.sizes()), "; expected ", dtype_name(first), " ",
           shape_name({gather.index.positions, gather.width}));
    }
    gather.parts[p] = matrix_to_read(grad);
  }
  if (first.is_cpu()) arguments.require_in_range(rows);

  const Tensor table_grad = allocate(op, first, {rows, gather.part_count * gather.width});
  gather.table = matrix_to_write(table_grad);
  if (rows == 0 || gather.width == 0) return table_grad;
  if (first.is_cpu()) {
    cpu::gather_backward(gather);
  } else if constexpr (kHasCuda) {
    const Tensor scratch =
        allocate(op, first, {cuda::gather_backward_scratch_bytes(gather)}, ScalarType::Byte);
    cuda::gather_backward(gather, scratch.mutable_data_ptr(), OnDevice(first).stream);
  }
  return table_grad;
}

// The six tensors are spelled out, because autograd's handling of a list takes longer than the op.
auto adaln_row_gather(Tensor table, Tensor timestep_indices, Tensor token_tags, bool check) {
  const auto parts =
      forward(table, {"adaln_row_gather", timestep_indices, token_tags}, kAdaLnParts, check);
  return std::make_tuple(parts[0], parts[1], parts[2], parts[3], parts[4], parts[5]);
}

Tensor adaln_row_gather_backward(Grad g0, Grad g1, Grad g2, Grad g3, Grad g4, Grad g5,
                                 Tensor timestep_indices, Tensor token_tags, int64_t rows) {
  return backward({g0, g1, g2, g3, g4, g5}, {"adaln_row_gather", timestep_indices, token_tags},
                  rows);
}

Tensor row_gather(Tensor table, Tensor indices, bool check) {
  return forward(table, {"row_gather", indices, std::nullopt}, 1, check)[0];
}

Tensor row_gather_backward(Tensor grad, Tensor indices, int64_t rows) {
  return backward({Grad(grad)}, {"row_gather", indices, std::nullopt}, rows);
}

void define(const Library& library) {
  library.op<adaln_row_gather>(
      "adaln_row_gather",
      "(Tensor table, Tensor timestep_indices, Tensor token_tags, bool check)"
      " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  library.op<adaln_row_gather_backward>(
      "adaln_row_gather_backward",
      "(Tensor? g0, Tensor? g1, Tensor? g2, Tensor? g3, Tensor? g4, Tensor? g5,"
      " Tensor timestep_indices, Tensor token_tags, SymInt rows) -> Tensor");
  library.op<row_gather>("row_gather", "(Tensor table, Tensor indices, bool check) -> Tensor");
  library.op<row_gather_backward>("row_gather_backward",
                                  "(Tensor grad, Tensor indices, SymInt rows) -> Tensor");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
