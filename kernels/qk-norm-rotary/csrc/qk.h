// q and k with their arguments checked, and the functions that run the op on a GPU.
#pragma once

#include "vendor/rows/batch.h"

namespace samebits {

constexpr int64_t kMaxHeadSize = 512;  // torch's norm then gives each lane one group at most.

// A strided (batch, positions, heads, head size) tensor.
struct Heads {
  Batch tokens;
  int64_t head_stride;

  template <typename T>
  SAMEBITS_INLINE Line<T> line(int64_t batch, int64_t position, int64_t head) const {
    Line<T> first = tokens.line<T>(batch, position);
    first.data += head * head_stride;
    return first;
  }

  template <typename T, int N>
  bool is_packed() const {
    return tokens.is_packed<T, N>() && head_stride % N == 0;
  }
};

// One of q and k. The forward writes `out`. The backward reads its gradient from there.
struct Normed {
  int64_t heads;
  Heads x, out;
  Batch weight;
  Heads x_grad;
  Batch weight_grad;
};

// The tables are float32, and have a column for each rotated channel.
struct QueryKey {
  Dtype dtype;
  int64_t batches, positions;
  Batch cos, sin;
  float eps;
  Normed tensors[2];

  SAMEBITS_INLINE int head_size() const { return tensors[0].weight.width; }
  SAMEBITS_INLINE int pairs() const { return cos.width / 2; }

  // The other member of a rotated channel's pair.
  SAMEBITS_INLINE int partner(int channel) const {
    return channel < pairs() ? channel + pairs() : channel - pairs();
  }
};

// `stream` is a cudaStream_t.
namespace cuda {
void forward(const QueryKey& job, void* stream);
void backward(const QueryKey& job, const Allocate& scratch, void* stream);
}  // namespace cuda

}  // namespace samebits
