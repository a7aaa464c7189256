// Reads products from the op's lists, and says why the kernel cannot serve them.
#pragma once

#include "linear.h"
#include "vendor/core/tensor.h"

namespace samebits {

// What _lists.py has flattened. Each product takes its items from the front of each list.
struct Lists {
  const std::vector<Tensor>&tensors, &outs;
  const std::vector<int64_t>& numbers;
  const std::vector<double>& scalings;
};

// Returns the reason against the kernel, or else an empty one, with `products` filled.
std::string read_products(const Lists& lists, std::vector<Product>& products);

}  // namespace samebits
