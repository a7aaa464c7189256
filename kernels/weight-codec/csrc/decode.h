// Decodes one group. A tile's levels are expanded from the last to the first, each into the list of
// symbols that the level above takes its escapes from.
#pragma once

#include "format.h"

namespace samebits {

// A window of four bytes may begin in a list's last word.
constexpr int kSlack = 4;

SAMEBITS_INLINE uint32_t escape_marks(uint32_t codes) { return codes & codes >> 1 & 0x55555555; }

SAMEBITS_INLINE int count_escapes(uint32_t codes) {
#ifdef __CUDA_ARCH__
  return __popc(escape_marks(codes));
#else
  return __builtin_popcount(escape_marks(codes));
#endif
}

// Returns the symbols for a word of codes. Its escapes are the bytes of `escaped` from `next` on.
//
// One instruction picks four symbols from the table and a window on those bytes. A code is its own
// selector, and the nth escape among the four needs 3 + n, which a product counts in each nibble.
SAMEBITS_INLINE Words expand(uint32_t codes, uint32_t table, const uint32_t* escaped,
                             uint32_t next) {
  Words symbols;
  SAMEBITS_UNROLL()
  for (int four = 0; four < 4; ++four) {
    const uint32_t marks = escape_marks(codes) >> shift_of_four(four) & 0x1111;
    const uint32_t counts = marks * 0x1111;
    const uint32_t selector = (codes >> shift_of_four(four) & 0x3333) + (counts & marks * 7);
    const uint32_t window = shift_right(escaped[next / 4], escaped[next / 4 + 1], 8 * next);
    symbols.at[four] = pick_bytes(table, window, selector);
    next += counts >> 12 & 7;
  }
  return symbols;
}

struct Decoding {
  Layout layout;
  const uint32_t* data;
  int64_t tail_words;
  uint16_t* weights;

  // What a tile's body has of one group.
  template <bool kHalf>
  struct Group {
    Words plain;
    uint32_t codes, planes[kPlanes];

    SAMEBITS_INLINE Group(const uint32_t* body, int group)
        : plain(load<4>(body + 4 * group)), codes(body[Layout::kCodes + group]) {
      SAMEBITS_UNROLL()
      for (int i = 0; i < kPlanes; ++i) {
        planes[i] = kHalf ? body[Layout::kFirstPlane + i * kPlaneWords + group / 2] : 0;
      }
    }
  };

  struct Tail {
    const uint32_t* words;
    int count;
  };

  // Damaged data gives wrong weights, but no access out of bounds.
  SAMEBITS_INLINE Tail tail(int64_t tile) const {
    const uint32_t start = data[layout.starts() + tile], end = data[layout.starts() + tile + 1];
    const bool fits = start <= end && end - start <= kMaxTailWords && end <= tail_words;
    return {data + layout.tails() + start, fits ? static_cast<int>(end - start) : 0};
  }

  template <bool kHalf>
  SAMEBITS_INLINE void write(int64_t tile, int index, const Group<kHalf>& group,
                             const Words& symbols) const {
    SAMEBITS_UNROLL()
    for (int run = 0; run < 2; ++run) {
      Words pairs;
      SAMEBITS_UNROLL()
      for (int i = 0; i < 2; ++i) {
        const int four = 2 * run + i;
        uint32_t high = symbols.at[four];
        SAMEBITS_UNROLL()
        for (int plane = 0; plane < kPlanes; ++plane) {
          high |= (group.planes[plane] >> shift_in_plane(index, four) & kEachByte) << plane;
        }
        pairs.at[2 * i] = rotate_right(pick_bytes(group.plain.at[four], high, 0x5140), 1);
        pairs.at[2 * i + 1] = rotate_right(pick_bytes(group.plain.at[four], high, 0x7362), 1);
      }
      write_run(tile * kTile + start_of_run(index, run), pairs);
    }
  }

  SAMEBITS_INLINE void write_run(int64_t first, const Words& pairs) const {
    if (__builtin_expect(first + kRun <= layout.weights, 1)) {
      return store(reinterpret_cast<uint32_t*>(weights + first), pairs);
    }
    SAMEBITS_UNROLL()
    for (int i = 0; i < kRun; ++i) {
      if (first + i < layout.weights) weights[first + i] = pairs.at[i / 2] >> i % 2 * 16;
    }
  }
};

namespace cpu {
void decode(const Decoding& job);
}

namespace cuda {
void decode(const Decoding& job, void* stream);
}

}  // namespace samebits
