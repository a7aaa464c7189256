// Shares out the units of work among the CPU's threads. The bytes are the GPU's.
#include <torch/csrc/stable/ops.h>

#include "rotate.h"
#include "table_gradient.h"
#include "vendor/core/cpu.h"

namespace samebits::cpu {
namespace {

// Calls f(0), ..., f(count - 1), each of which touches about `elements`.
template <typename F>
void for_each(int64_t count, int64_t elements, F&& f) {
  const auto run = [&](int64_t begin, int64_t end) {
    const DefaultFloatMode mode;
    for (int64_t i = begin; i < end; ++i) f(i);
  };
  torch::stable::parallel_for(0, count, ceil_div(kGrain, elements + 1), run);
}

}  // namespace

void run(const Rotation& rotation) {
  rotate::dispatch(rotation, [&](auto tag) {
    using Row = typename decltype(tag)::Row;
    for (const Rotated& tensor : rotation.tensors) {
      const int64_t units = Row::units(rotation, tensor);
      for_each(tensor.rows.count(), 2 * rotation.pairs + tensor.rest, [&](int64_t index) {
        const Row row(rotation, tensor, index);
        for (int64_t unit = 0; unit < units; ++unit) row.run(unit);
      });
    }
  });
}

void run(const TableGradient& gradient) {
  table_gradient::dispatch(gradient, [&](auto units) {
    const int64_t terms = gradient.tensors[0].shared.count() + gradient.tensors[1].shared.count();
    for_each(units.count(gradient), 4 * terms, [&](int64_t unit) { units.run(gradient, unit); });
  });
}

}  // namespace samebits::cpu
