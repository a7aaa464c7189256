// An attention call's mask, and the functions that run the call.
#pragma once

#include <optional>

#include "vendor/attention/job.h"

namespace samebits {

// What is added to the scaled scores, as the caller gave it.
struct GivenMask {
  const char* data;
  int64_t strides[4];  // In bytes, by (batch, head, query, key). 0 where it is broadcast.
  bool is_boolean;     // Otherwise it has the type of the queries.
};

// The same as the kernels read it, in scratch that prepare_mask() fills.
struct Mask {
  static constexpr int kSquare = 16, kSquaresInTile = kTileRows / kSquare;

  // Its own sizes, which are 1 along an axis that it does not depend on.
  int batches, heads, query_tiles, key_tiles;
  bool per_key;  // Its entries are the same for every query.

  float hidden;              // What False adds.
  const bool* seen_queries;  // (batch, query), or null. A query that is False hides every key.

  // Squares of 16 x 16 entries in the type of the queries, each as a warp holds one.
  void* squares;
  // For each row of tiles: how many are visited, a list of those, and then each tile's meeting.
  int* summary;
  // What each tile's entries are like.
  uint8_t* traits;
  // Whether q, k or v has a value for which no tile may be skipped.
  uint8_t* has_extremes;

  SAMEBITS_INLINE int64_t slices() const { return int64_t{batches} * heads; }
  SAMEBITS_INLINE int distinct_tiles() const { return per_key ? 1 : query_tiles; }
  SAMEBITS_INLINE int64_t tiles() const { return slices() * distinct_tiles() * key_tiles; }
  SAMEBITS_INLINE int square_rows() const { return per_key ? 1 : query_tiles * kSquaresInTile; }
  SAMEBITS_INLINE int square_columns() const { return key_tiles * kSquaresInTile; }
  SAMEBITS_INLINE int summary_row_size() const { return 1 + 2 * key_tiles; }
};

void prepare_mask(const Attention& job, const GivenMask& given, const Mask& mask, void* stream);

// Which keys a query does not see. A call has at most one of the two.
struct Hiding {
  std::optional<Mask> mask;
  bool is_causal;
};

// `stream` is a cudaStream_t.
namespace hopper {
void run_flash(const Attention& job, bool is_causal, void* stream);
void run_forward(const Attention& job, const Hiding& hiding, void* stream);
void run_backward(const Attention& job, const Hiding& hiding, const Gradients& grads, void* stream);
}  // namespace hopper

namespace portable {
void run_forward(const Attention& job, const Hiding& hiding, void* stream);
void run_backward(const Attention& job, const Hiding& hiding, const Gradients& grads, void* stream);
}  // namespace portable

}  // namespace samebits
