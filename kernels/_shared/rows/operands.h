// The arguments and results of an op whose CUDA kernels move only whole, aligned packs.
//
// Such an op has three schemas. NAME is the forward. NAME_empty is the same function for the CPU
// and meta devices, where it stops after the checks and the allocation: _kernels.py does the rest.
// NAME_backward returns only the gradients that its last argument, `wanted`, has a bit for.
#pragma once

#include "batch_checks.h"
#include "modulation.h"

namespace samebits {

using Optional = std::optional<Tensor>;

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

  // Contiguous. It lives as long as this does.
  Tensor copy_of(const Tensor& other);

  // One that is absent has no data. One in another layout than packs is copied.
  Batch read(const char* other_name, const Optional& other, Sizes sizes, bool is_float = false);
  Batch read(const char* other_name, const Optional& other) {
    return read(other_name, other, {rows.batches, rows.positions, width});
  }

  // From then on, each modulation has two vectors per sample, of which this picks one for each row.
  void choose_by(const Optional& choice);

  Modulation modulation(const char* values_name, const Optional& values, const char* table_name,
                        const Optional& table, bool float_table);

 protected:
  std::vector<Tensor> kept_;
};

class Gradients : public Operands {
 public:
  Gradients(const char* op, const char* name, const Tensor& tensor, int64_t wanted)
      : Operands(op, name, tensor), wanted_(wanted) {}

  std::vector<Tensor> results;

  // Where to write the gradient that the next bit stands for. It has no data if it is not wanted.
  Batch next(const Optional& like);
  Allocate scratch();

 private:
  int64_t wanted_;
};

}  // namespace samebits
