// The indices with which each position of a (batch, positions, width) tensor picks a table's row.
#pragma once

#include "batch_checks.h"
#include "row_index_checks.h"

namespace samebits {

constexpr const char* kSequenceAxes = "(..., positions, width)";

// Checks the indices. Their values are checked here on the CPU, and on a GPU as it reads them.
inline RowIndex checked_indices(const Leading& x, const Tensor& indices, int64_t rows) {
  const IndexArguments arguments{x.op, indices, std::nullopt};
  const RowIndex index = arguments.describe(rows, x.name, x.tensor);
  if (index.positions != x.tensor.size(1)) {
    fail(x.op, "indices has ", index.positions, " entries; expected one for each of the ",
         x.tensor.size(1), " positions of ", x.name);
  }
  if (x.tensor.size(0) > RowIndex::kMaxCount / std::max(index.positions, 1)) {
    fail(x.op, x.name, " has shape ", shape_name(x.tensor.sizes()), "; expected at most 2^30 rows");
  }
  if (x.tensor.is_cpu()) arguments.require_in_range(rows);
  return index;
}

}  // namespace samebits
