// The arguments and gradients of an op that fuses some of torch's, and the layouts that it fuses.
#pragma once

#include "batch_checks.h"
#include "modulation.h"

namespace samebits {

using Optional = std::optional<Tensor>;

// Whether the axes lie in memory in their order, so that torch's elementwise results are
// contiguous.
bool is_row_major(const Tensor& tensor);

// Whether torch's CUDA norms read this in groups. They do so with their copy of a strided one.
bool is_aligned(const Optional& tensor);

// Whether torch's CUDA RMSNorm of the last axis runs the kernel whose order rms_norm.cuh has.
bool rms_norm_has_our_order(const Tensor& x, const Optional& weight);

// Merges or adds leading axes, so that there are `rank`. Too low a rank is left to be refused.
Tensor flattened(const Tensor& tensor, int64_t rank);

// A tensor that `allocate` made, as rows of its last axis.
Batch rows_to_write(const Tensor& tensor);

// The arguments of an op whose CUDA kernels move only whole, aligned packs.
class Operands : public Leading {
 public:
  // `tensor` is (batches, positions, width).
  Operands(const char* op, const char* name, const Tensor& tensor);

  Rows rows;
  int64_t width;

  void require_width(const char* of, int64_t columns, int64_t most = INT32_MAX) const;
  void require_as(const char* other_name, const Tensor& other, Sizes sizes, ScalarType type) const;

  // An option's value from its number, of which `last` has the highest.
  template <typename Option>
  Option option(const char* option_name, int64_t code, Option last) const {
    const auto most = static_cast<int64_t>(last);
    if (code < 0 || code > most) fail(op, option_name, " is ", code, "; expected 0 to ", most);
    return static_cast<Option>(code);
  }

  // Makes a contiguous copy, which lives as long as this does.
  Tensor copy_of(const Tensor& other);

  // Checks an argument, and copies it unless it is packed. One that is absent has no data.
  Batch read(const char* other_name, const Optional& other, Sizes sizes, bool is_float = false);
  Batch read(const char* other_name, const Optional& other) {
    return read(other_name, other, {rows.batches, rows.positions, width});
  }

  // Gives each later modulation two vectors per sample, of which `choice` picks one for each row.
  void choose_by(const Optional& choice);

  Modulation modulation(const char* values_name, const Optional& values, const char* table_name,
                        const Optional& table, bool float_table);

 private:
  std::vector<Tensor> copies_;
};

// Allocates a backward's results, one for each bit of `wanted`, and its scratch.
class Gradients {
 public:
  Gradients(const Leading& leading, int64_t wanted) : leading_(leading), wanted_(wanted) {}

  std::vector<Tensor> results;

  // Where to write the gradient that the next bit stands for. It has no data if it is not wanted.
  Batch next(const Optional& like);
  // The same for a kernel that writes it in any case.
  Batch next_or_scratch(const Tensor& like);
  Allocate scratch();

 private:
  const Leading& leading_;
  int64_t wanted_;
  std::vector<Tensor> scratch_;
};

}  // namespace samebits
