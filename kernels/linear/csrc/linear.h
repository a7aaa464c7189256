// A product with its arguments checked, and the function that runs some on a GPU.
#pragma once

#include <vector>

#include "vendor/tiles/ending.h"

namespace samebits {

constexpr int kMostProducts = 6;  // Of one launch, whose parameters hold them.

struct Product {
  Strided input, weights[2];  // The second is that of a gated product's factor.
  int depth;
  Ending ending;
};

namespace cuda {
// Than torch's own ops, by an estimate for the current device.
bool is_faster(const Product* products, int count);

// `stream` is a cudaStream_t.
void multiply(Dtype dtype, const Product* products, int count, const Allocate& scratch,
              void* stream);
}  // namespace cuda

}  // namespace samebits
