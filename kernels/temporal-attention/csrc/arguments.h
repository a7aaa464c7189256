// What a call of this op has beside q, k and v.
#pragma once

#include "temporal.h"
#include "vendor/attention/arguments.h"

namespace samebits {

class TemporalArguments : public Arguments {
 public:
  TemporalArguments(const char* op, const Tensor& q, const Tensor& k, const Tensor& v,
                    const std::optional<Tensor>& table, const std::optional<Tensor>& mask,
                    const std::vector<int64_t>& layout, double scale, bool any_keys = false)
      : Arguments(op, q, k, v, scale), mask_(mask) {
    const int64_t keys = any_keys && !table ? k.size(2) : q.size(2);
    require("k", k, {q.size(0), q.size(1), keys, kHeadSize}, q.scalar_type());
    if (mask) require("mask", *mask, {q.size(0), q.size(1), keys}, ScalarType::Float);
    if (table) bias_ = bias(*table, layout);
  }

  Job exact_job(void* stream) {
    if (!mask_) return {job, bias_};
    const GivenMask given{mask_->const_data_ptr<float>(), mask_->stride(0), mask_->stride(1),
                          mask_->stride(2)};
    void* memory = scratch<char>(cuda::mask_scratch_bytes(job.shape));
    return {job, bias_, cuda::prepare_mask(job.shape, given, memory, stream)};
  }

  Range blocks(const char* name, const std::vector<int64_t>& ends) const {
    const int count = job.shape.query_blocks();
    if (ends.size() != 2 || ends[0] < 0 || ends[0] > ends[1] || ends[1] > count) {
      fail(op_, name, " is ", shape_name(ends), "; expected a range of the ", count, " blocks");
    }
    return {static_cast<int>(ends[0]), static_cast<int>(ends[1])};
  }

 private:
  Bias bias(const Tensor& table, const std::vector<int64_t>& layout) {
    const auto frames = [&](int axis) { return table.dim() == 2 ? table.size(axis) - 1 : 0; };
    const int64_t targets = frames(0), sources = frames(1);
    const auto fits = [&](int at, int64_t count, int64_t stop) {
      return count > 0 && layout[at] >= 0 && layout[at] < stop && layout[at + 1] > 0 &&
             layout[at + 1] <= (stop - layout[at]) / count;
    };
    if (layout.size() != 4 || !fits(2, targets, job.shape.queries) ||
        !fits(0, sources, layout[2])) {
      fail(op_, "the layout ", shape_name(layout), " of ", sources, " and ", targets,
           " frames does not fit ", job.shape.queries, " rows");
    }
    return {floats("table", table, {targets + 1, sources + 1}),
            Frames(layout[2], layout[3], targets), Frames(layout[0], layout[1], sources)};
  }

  const std::optional<Tensor>& mask_;
  Bias bias_;
};

}  // namespace samebits
