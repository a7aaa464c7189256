// An attention call with its arguments checked, and the functions that run it.
#pragma once

#include <cmath>
#include <vector>

#include "vendor/attention/job.h"

namespace samebits {

constexpr int kHeadSize = 128;
constexpr int kScaledKeys = kTileRows;  // The keys that share an int8 scale.
constexpr int kMostFrames = 65535;      // The table has 32-bit offsets.

// A run of frames of equal size. It divides by a multiplication, which is exact below 2^31.
struct Frames {
  int start = 0, stop = 0, rows = 0;
  uint32_t count = 0, reciprocal = 0, shift = 0;

  Frames() = default;
  Frames(int start, int rows, int count)
      : start(start), stop(start + rows * count), rows(rows), count(count), shift(31) {
    while (int64_t{1} << (shift - 31) < rows) ++shift;
    reciprocal = ceil_div(int64_t{1} << shift, rows);
  }

  // The frame that holds a position, or `count` if none does.
  SAMEBITS_INLINE uint32_t of(int position) const {
    const uint32_t frame = uint64_t{static_cast<uint32_t>(position - start)} * reciprocal >> shift;
    return frame < count ? frame : count;
  }
};

// table[target frame][source frame], times log2(e). It ends in a row and a column of zeros for the
// positions in no frame. With no policy there are no frames.
struct Bias {
  const float* table = nullptr;
  Frames target, source;
};

struct Range {
  int start, stop;

  SAMEBITS_INLINE bool has(int value) const { return start <= value && value < stop; }
};

// Sol's decisions for one block of kBlock queries, and the state in which its softmax starts: the
// sum of the key blocks that are approximated.
struct alignas(16) Route {
  float out[kHeadSize];
  float row_max, row_sum;
  int listed, last_listed;
};

// For INT8, where a job's q and k are the quantised copies.
struct Scales {
  const float* q;  // (batch, head, row)
  const float* k;  // (batch, head, row / kScaledKeys)
};

// For Sol. The lists are of the exact key blocks outside `shared`.
struct Routes {
  Range shared;           // The keys that every query attends to.
  const Route* routes;    // (batch, head, block)
  const uint32_t* lists;  // (batch, head, block, key block / 32), a bit for each.
  const float* mean_key;  // (batch, head, channel)
};

enum class Kind { kExact, kInt8, kSol };

struct Job : Attention {
  Bias bias;
  Kind kind = Kind::kExact;
  Scales scales{};
  Routes sol{};
};

struct Curve {
  // Far below any weight that fp32 can hold, yet small enough to leave a score's bits in a sum.
  static constexpr double kLowest = -65536;

  double strength, window, falloff, cap;

  // The table's entry for two frames' times: fp64, rounded once.
  SAMEBITS_INLINE float bias(double t, double u) const {
    const double excess = fmax(fabs(t - u) - window, 0.0) / falloff;
    return strength > 0 ? fmax(-M_LOG2E * fmin(cap, strength * (excess * excess)), kLowest) : 0;
  }
};

struct Sparsity {
  float tau;
  Range sink_keys, sink_queries;  // In blocks.
  bool* mask;                     // (batch, head, block, key block), if it is wanted.
};

using Seconds = std::vector<double>;  // One for each frame.

namespace cpu {
void fill_table(const Curve& curve, const Seconds& target, const Seconds& source, float* table);
}  // namespace cpu

// No shape is empty, and `stream` is a cudaStream_t.
namespace cuda {
void fill_table(const Curve& curve, const Seconds& target, const Seconds& source, float* table,
                void* stream);

// These turn a job of exact attention into one of their own kind.
int64_t quantise_scratch_bytes(const Shape& shape);
void quantise(Job& job, void* scratch, void* stream);
int64_t route_scratch_bytes(const Shape& shape);
void route(Job& job, const Sparsity& sparsity, void* scratch, void* stream);
}  // namespace cuda

namespace hopper {
void run_forward(const Job& job, void* stream);
void run_backward(const Job& job, const Gradients& grads, void* stream);
}  // namespace hopper

namespace portable {
void run_forward(const Job& job, void* stream);
void run_backward(const Job& job, const Gradients& grads, void* stream);
}  // namespace portable

}  // namespace samebits
