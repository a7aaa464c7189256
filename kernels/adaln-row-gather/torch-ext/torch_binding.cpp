// Checks the arguments, allocates the results, and registers the two ops with torch.
//
// Both public functions are one op. With tags the table has six parts; without, it has one.
#include <torch/csrc/stable/library.h>

#include <vector>

#include "gather.h"
#include "registration.h"
#include "vendor/row_index_checks.h"

namespace samebits {
namespace {

const char* op_name(bool tagged) { return tagged ? "adaln_row_gather" : "row_gather"; }
int part_count(bool tagged) { return tagged ? kAdaLnParts : 1; }

std::vector<Tensor> forward(const Tensor& table, const Tensor& indices,
                            const std::optional<Tensor>& tags, bool check) {
  const char* op = op_name(tags.has_value());
  if (table.dim() != 2) {
    fail(op, "table has shape ", shape_name(table.sizes()), "; expected two dimensions");
  }
  const int parts = part_count(tags.has_value());
  if (table.size(1) % parts != 0) {
    fail(op, "table has ", table.size(1), " columns; expected 6 times the hidden size");
  }
  const IndexArguments arguments{op, indices, tags};
  Gather gather{floating_dtype(op, "table", table),
                arguments.describe(table.size(0), "table", table), table.size(1) / parts, parts,
                matrix_to_read(table)};
  if (check || table.is_cpu()) arguments.require_in_range(table.size(0));

  std::vector<Tensor> outputs;
  for (int p = 0; p < parts; ++p) {
    outputs.push_back(allocate(op, table, {gather.index.positions, gather.width}));
    gather.parts[p] = matrix_to_write(outputs[p]);
  }
  if (gather.index.positions == 0 || gather.width == 0) return outputs;

#ifdef CUDA_KERNEL
  if (table.is_cuda()) {
    cuda::gather_forward(gather, OnDevice(table).stream);
    return outputs;
  }
#endif
  cpu::gather_forward(gather);
  return outputs;
}

// grads[i] is the gradient of output present[i]. The other outputs have none.
Tensor backward(const std::vector<Tensor>& grads, const std::vector<int64_t>& present,
                const Tensor& indices, const std::optional<Tensor>& tags, int64_t rows) {
  const char* op = op_name(tags.has_value());
  if (grads.empty() || grads.size() != present.size() || grads[0].dim() != 2) {
    fail(op, "the backward needs at least one gradient, a matrix, and each one's output number");
  }
  const Tensor& first = grads[0];
  const IndexArguments arguments{op, indices, tags};
  Gather gather{floating_dtype(op, "the gradient", first),
                arguments.describe(rows, "the gradient", first), first.size(1),
                part_count(tags.has_value())};
  for (size_t i = 0; i < grads.size(); ++i) {
    const Tensor& grad = grads[i];
    if (present[i] < (i ? present[i - 1] + 1 : 0) || present[i] >= gather.part_count) {
      fail(op, "got a gradient for output ", present[i], "; expected rising numbers less than ",
           gather.part_count);
    }
    require_same_device(op, "a gradient", grad, "the first", first);
    if (grad.scalar_type() != first.scalar_type() || grad.dim() != 2 ||
        grad.size(0) != gather.index.positions || grad.size(1) != gather.width) {
      fail(op, "the gradient of output ", present[i], " is ", dtype_name(grad), " ",
           shape_name(grad.sizes()), "; expected ", dtype_name(first), " ",
           shape_name({gather.index.positions, gather.width}));
    }
    gather.parts[present[i]] = matrix_to_read(grad);
  }
  if (first.is_cpu()) arguments.require_in_range(rows);

  const Tensor table_grad = allocate(op, first, {rows, gather.part_count * gather.width});
  gather.table = matrix_to_write(table_grad);
  if (rows == 0 || gather.width == 0) return table_grad;

#ifdef CUDA_KERNEL
  if (first.is_cuda()) {
    const Tensor scratch =
        allocate(op, first, {cuda::gather_backward_scratch_bytes(gather)}, ScalarType::Byte);
    cuda::gather_backward(gather, scratch.mutable_data_ptr(), OnDevice(first).stream);
    return table_grad;
  }
#endif
  cpu::gather_backward(gather);
  return table_grad;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("gather", TORCH_BOX(&forward));
  library.impl("gather_backward", TORCH_BOX(&backward));
}

}  // namespace
}  // namespace samebits

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("gather(Tensor table, Tensor indices, Tensor? tags, bool check) -> Tensor[]");
  m.def(
      "gather_backward(Tensor[] grads, int[] present, Tensor indices, Tensor? tags, SymInt rows)"
      " -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) { samebits::implement(m); }

#ifdef CUDA_KERNEL
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { samebits::implement(m); }
#endif

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
