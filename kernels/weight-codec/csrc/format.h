// A lossless code for 16-bit floats: each exponent becomes two bits, or an escape to a next level.
//
// A word with two weights is rotated left by one bit. Its odd bytes, the symbols, are then the
// exponents. Its even bytes hold signs and mantissas, which nothing would shrink, and stay as they
// are. Each of three levels has a table of three symbols, and a code of 3 escapes to the next
// level. What escapes from the last is a plain byte. float16's symbols end in three bits of
// mantissa, which are taken off and kept in three planes.
//
// A tile of 1,024 weights is coded alone. In 32-bit words, the data is:
//
//   tables   4               A word for each level, and a zero.
//   bodies   320 for a tile  256 of plain bytes, then 64 of first codes. For float16, 96 of planes.
//   starts   tiles + 1       Where each tile's tail begins, and where the last one ends.
//   tails                    A tile's second codes, third codes and escaped bytes, in whole words.
#pragma once

#include "vendor/core/pack.h"

namespace samebits {

constexpr int kTile = 1024;
constexpr int kGroup = 16;  // The symbols whose codes fill a word.
constexpr int kGroups = kTile / kGroup;
constexpr int kRun = 8;  // Neighbouring weights. A group is two runs.
constexpr int kLevels = 3, kEscape = 3;
constexpr int kPlanes = 3, kPlaneWords = kTile / 32;
constexpr int kSymbolWords = kTile / 4;
constexpr int kMaxTailWords = 2 * kGroups + kSymbolWords;
constexpr uint32_t kEachByte = 0x01010101;

using Words = Pack<uint32_t, 4>;  // A run of weights, or a group's bytes.

// Where the parts of the data are, in words.
struct Layout {
  int64_t weights;
  bool is_half;

  static constexpr int kCodes = kSymbolWords, kFirstPlane = kCodes + kGroups;  // In a body.

  SAMEBITS_INLINE int64_t tiles() const { return ceil_div(weights, kTile); }
  SAMEBITS_INLINE int64_t body(int64_t tile) const {
    return 4 + tile * (kFirstPlane + (is_half ? kPlanes * kPlaneWords : 0));
  }
  SAMEBITS_INLINE int64_t starts() const { return body(tiles()); }
  SAMEBITS_INLINE int64_t tails() const { return starts() + tiles() + 1; }
};

// The first weight of a run, in its tile. The same runs of 32 groups are neighbours, so that a warp
// with a group in each lane writes whole lines.
SAMEBITS_INLINE int start_of_run(int group, int run) {
  return (group / 32 * 2 + run) * 32 * kRun + group % 32 * kRun;
}

// The codes of each four symbols lie a nibble apart, as the selectors of `pick_bytes` do.
SAMEBITS_INLINE int shift_of_four(int four) { return four % 2 * 16 + four / 2 * 2; }

// Two groups share a word of each plane, in which each four symbols have one bit of every byte.
SAMEBITS_INLINE int shift_in_plane(int group, int four) { return group % 2 * 4 + four; }

SAMEBITS_INLINE int words_of_codes(int symbols) { return (symbols + kGroup - 1) / kGroup; }

// Each of the selector's four low nibbles picks one of the eight bytes.
SAMEBITS_INLINE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
#ifdef __CUDA_ARCH__
  uint32_t picked;  // __byte_perm would mask the selector first.
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
#else
  const uint64_t both = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (both >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
#endif
}

// The low word of the two, after a shift right by `bits` modulo 32.
SAMEBITS_INLINE uint32_t shift_right(uint32_t low, uint32_t high, uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, bits);
#else
  return (uint64_t{high} << 32 | low) >> bits % 32;
#endif
}

SAMEBITS_INLINE uint32_t rotate_right(uint32_t word, int bits) {
  return shift_right(word, word, bits);
}

}  // namespace samebits
