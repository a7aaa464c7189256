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

// `stream` is a cudaStream_t.
namespace cuda {
bool multiply(Dtype dtype, const Product* products, int count, const Allocate* scratch,
              void* stream, const int64_t* tune);
}  // namespace cuda

}  // namespace samebits
