// Tells whether one launch of ours is faster than torch's kernels for the same products.
//
// Times count in steps: a cluster's tile moves on by one panel of k in about half a microsecond.
// The constants were fitted on an H100.
#pragma once

#include <algorithm>

#include "linear.h"

namespace samebits::estimate {

constexpr double kBytes = 1.4e6;  // That memory moves in a step.
constexpr double kOurEnds = 10;   // The first loads and the last epilogue.
constexpr double kOurTile = 9;    // The least time of a tile, which is its epilogue's.
constexpr double kIdle = 0.6;  // An idle worker's cost, since its power raises the others' clock.
constexpr double kTorchsEnds = 7, kTorchsTile = 2, kPassEnds = 3;

// `step` is the multiplications that the whole GPU does in one, and `depth` is its share of k.
inline double of_torch(const Product& product, double step, int depth) {
  const Ending& e = product.ending;
  const double elements = double(e.rows) * e.columns;
  const auto pass = [&](int tensors) { return kPassEnds + tensors * 2 * elements / kBytes; };
  const double sums = elements * (product.depth + kTorchsTile * depth) / step;
  double time = 0;
  for (int i = 0; i <= e.is_gated; ++i) {
    time += kTorchsEnds + std::max(sums, 2.0 * e.columns * product.depth / kBytes);
    time += e.terms[i].lora_count * (pass(1) + pass(2) + pass(3));
  }
  if (e.is_gated || e.activation != Activation::kNone) time += pass(2 + e.is_gated);
  return e.residual.data ? time + pass(2) : time;  // We read the residual too.
}

// `mean` and `longest` are the steps of the workers.
inline double of_ours(double mean, double longest) {
  return kOurEnds + mean + kIdle * (longest - mean);
}

}  // namespace samebits::estimate
