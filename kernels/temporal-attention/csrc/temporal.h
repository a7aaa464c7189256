// An attention call with its arguments checked, and the functions that run it.
#pragma once

#include <cmath>
#include <vector>

#include "vendor/attention/job.h"

namespace samebits {

constexpr int kHeadSize = 128;
constexpr int kMostFrames = 65535;  // The table has 32-bit offsets.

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

// What a mask adds to the logits of each key, times log2(e). With no mask both are null.
struct KeyMask {
  const float* entries = nullptr;     // (batch, head, key), in whole tiles of kTileRows.
  const bool* has_entries = nullptr;  // (batch, head, tile): whether any is not 0.
};

// A mask as it is given: (batch, head, key), in base e.
struct GivenMask {
  const float* data;
  int64_t batch_stride, head_stride, key_stride;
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

// What INT8 quantises of one of a head's tensors: (x - mean) * factor, by channel.
struct alignas(16) Channelwise {
  float mean[kHeadSize], factor[kHeadSize];
};

struct Balance {
  Channelwise q, k, v;
  float v_units[kHeadSize];  // The reciprocals of v's factors.
  float most_squares;        // In one row of q or k.
  int stays_exact;           // 8 bits would spoil this head.
};

struct alignas(8) TileScales {
  float k, log_v;
};

// For INT8, where a job has the quantised copies.
struct Scales {
  const float* q;           // (batch, head, query)
  const TileScales* tiles;  // (batch, head, key / kTileRows)
};

// For Sol. The lists are of the exact key blocks outside `shared`.
struct Routes {
  Range shared;           // The keys that every query attends to.
  const Route* routes;    // (batch, head, block)
  const uint32_t* lists;  // (batch, head, block, key block / 32), a bit for each.
  const float* mean_key;  // (batch, head, channel)
};

enum class Kind { kExact, kInt8, kFast, kSol };

struct Job : Attention {
  Bias bias;
  KeyMask mask;
  Kind kind = Kind::kExact;
  const Balance* balances = nullptr;  // (batch, head)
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

int64_t mask_scratch_bytes(const Shape& shape);
KeyMask prepare_mask(const Shape& shape, const GivenMask& given, void* scratch, void* stream);

// Returns a job of this kind for most heads, and leaves the exact job with the others.
int64_t quantise_scratch_bytes(const Shape& shape, Kind kind);
Job quantise(Job& exact, Kind kind, void* scratch, void* stream);

// Turns a job of exact attention into one of Sol.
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
