// Gradients on the CPU, in float64 and in plain order: RMSNorm's, and the sums of a table's rows.
#pragma once

#include <cmath>
#include <vector>

#include "batch.h"

namespace samebits::cpu {

class Sums {
 public:
  Sums(int64_t rows, int64_t width) : rows_(rows), width_(width), sums_(rows * width) {}

  double* operator[](int64_t row) { return sums_.data() + row * width_; }

  template <typename T>
  void round_into(const Batch& table) {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t c = 0; c < width_; ++c) table.line<T>(0, row)[c] = T((*this)[row][c]);
    }
  }

 private:
  int64_t rows_, width_;
  std::vector<double> sums_;
};

// One row. `grad` is that of the norm's output. Adds to `weight_grad`, and returns rstd.
template <typename T>
double rms_norm_backward(const std::vector<double>& grad, Line<T> x, Line<T> weight, double eps,
                         Line<T> x_grad, double* weight_grad) {
  double squares = 0, products = 0;
  for (int64_t c = 0; c < x.width; ++c) {
    squares += double(x[c]) * double(x[c]);
    products += grad[c] * double(weight[c]) * double(x[c]);
  }
  const double rstd = 1 / std::sqrt(squares / x.width + eps);
  const double slope = products / x.width * rstd * rstd;
  for (int64_t c = 0; c < x.width; ++c) {
    x_grad[c] = T(rstd * (grad[c] * double(weight[c]) - slope * double(x[c])));
    weight_grad[c] += grad[c] * (rstd * double(x[c]));
  }
  return rstd;
}

}  // namespace samebits::cpu
