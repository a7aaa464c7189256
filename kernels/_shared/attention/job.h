// An attention call with its arguments checked, as the host hands it to the kernels.
#pragma once

#include "../core/scalar.h"

namespace samebits {

constexpr int kTileRows = 128;  // The keys in one step of the softmax, and a thread block's rows.
constexpr int kBlock = 64;      // Half of that: a warpgroup's rows.
constexpr float kLog2e = 1.4426950408889634f;

struct Shape {
  int batches, heads, queries, keys, head_size;

  SAMEBITS_INLINE int64_t all_heads() const { return int64_t{batches} * heads; }
  SAMEBITS_INLINE int query_blocks() const { return (queries + kBlock - 1) / kBlock; }
};

// A (batch, head, row, channel) tensor whose rows are contiguous and aligned to 16 bytes.
struct Heads {
  char* data;
  int64_t batch_stride, head_stride, row_stride;  // In bytes.
};

// No axis is empty.
struct Attention {
  Dtype dtype;
  Shape shape;
  Heads q, k, v, out;
  float* lse;  // (batch, head, query): each row's log-sum-exp. A forward may leave it null.
  float scale;
  int group;  // The heads of q that share one of k and v. Only the forward on Hopper takes over 1.
};

// What the gradients need to know of a block of queries.
struct alignas(16) RowTerms {
  float lse[kBlock];    // Times log2(e). Past the last row it is +inf, for a weight of 0.
  float delta[kBlock];  // out . out.grad
};

struct Gradients {
  Heads out, q, k, v;
  RowTerms* terms;  // Scratch: (batch, head, block of queries)

  // Scratch on Hopper only.
  float* q_sums;  // (batch, head, block of queries, kBlock * head size)
  int* counters;  // One for the tickets, and then one for each block of queries.
};

namespace hopper {
bool is_current_device();  // Each op defines it beside its kernels, as has_wgmma().
}  // namespace hopper

}  // namespace samebits
