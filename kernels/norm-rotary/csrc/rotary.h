// A norm and rotation with its arguments checked, and the functions that run it on a GPU.
#pragma once

#include "vendor/rows/modulation.h"

namespace samebits {

constexpr int kWarpHead = 128;  // A warp of torch's norm takes so many columns at a time.
constexpr int kSmallHead = kWarpHead / 2;
constexpr int64_t kHeadSizes[] = {16, 32, kSmallHead, kWarpHead};

enum class Norm { kRms, kDiffusersRms, kFloatRms };
enum class Rotation { kPairs, kComplex, kHalves };

// Cosines or sines. Channel c of a head takes entry (c & mask) >> shift.
struct Table {
  const float* data;
  int64_t batch_stride, row_stride, head_stride, step;
  int mask, shift;
  bool packed;  // Neighbouring channels take neighbouring entries, in aligned packs.
};

// The rows that share a weight and tables. Without tables, they are not rotated.
struct Stream {
  Rows rows;
  Batch x, weight;
  Table cos, sin;
  bool by_head;  // Each head has a norm of its own.
  float eps;
};

struct Rotated {
  Dtype dtype;
  int head_bits;  // A head has 2 to the power of this many channels.
  Norm norm;
  Rotation rotation;
  bool round_once;  // kFloatRms is not rounded before the rotation.
};

struct Streams {
  Stream of[2];
  Batch out[2];
};

// The first is read. The others are written, if they have data.
struct RotatedGradients {
  Batch out, x, weight;
};

// `on` is a cudaStream_t.
namespace cuda {
void forward(const Rotated& job, const Streams& streams, void* on);
void backward(const Rotated& job, const Stream& stream, const RotatedGradients& grads,
              const Allocate& scratch, void* on);
}  // namespace cuda

}  // namespace samebits
