// Codes one tile, from its first symbol to its last. A thread of either device runs just this.
//
// A first pass measures the tails. Their running sum then tells a second pass where to write.
#pragma once

#include "format.h"

namespace samebits {

// Appends two-bit codes, or bytes, to a list of words.
template <int kBits>
struct Writer {
  uint32_t* to;
  uint32_t word = 0;
  int count = 0;

  SAMEBITS_INLINE void put(uint32_t value) {
    word |= value << (kBits == 8 ? 8 * count : shift_of_four(count / 4) + count % 4 * 4);
    if (++count == 32 / kBits) flush();
  }

  SAMEBITS_INLINE void flush() {
    if (count) *to++ = word;
    word = count = 0;
  }
};

struct Encoding {
  Layout layout;
  const uint16_t* weights;
  Words tables;
  uint8_t ranks[256];  // A symbol's place in the tables, or 9 if it is in none.

  Encoding(Layout layout, const void* weights, Words tables)
      : layout(layout), weights(static_cast<const uint16_t*>(weights)), tables(tables) {
    memset(ranks, kLevels * kEscape, sizeof(ranks));
    for (int rank = kLevels * kEscape - 1; rank >= 0; --rank) {
      ranks[tables.at[rank / kEscape] >> rank % kEscape * 8 & 0xFF] = rank;
    }
  }

  struct Group {
    Words plain, symbols;
  };

  // How many of a tile's symbols escape from each level.
  struct Escapes {
    int first = 0, second = 0, third = 0;

    SAMEBITS_INLINE int tail_words() const {
      return words_of_codes(first) + words_of_codes(second) + (third + 3) / 4;
    }
  };

  // Past the last weight there are zeros.
  SAMEBITS_INLINE Words run_at(int64_t first) const {
    if (first + kRun <= layout.weights) return same_bits<Words>(load<kRun>(weights + first));
    Words run{};
    SAMEBITS_UNROLL()
    for (int i = 0; i < kRun; ++i) {
      if (first + i < layout.weights) run.at[i / 2] |= uint32_t{weights[first + i]} << i % 2 * 16;
    }
    return run;
  }

  SAMEBITS_INLINE Group read(int64_t tile, int group) const {
    Group out;
    SAMEBITS_UNROLL()
    for (int run = 0; run < 2; ++run) {
      const Words pairs = run_at(tile * kTile + start_of_run(group, run));
      SAMEBITS_UNROLL()
      for (int i = 0; i < 2; ++i) {
        const uint32_t a = rotate_right(pairs.at[2 * i], 31);
        const uint32_t b = rotate_right(pairs.at[2 * i + 1], 31);
        out.plain.at[2 * run + i] = pick_bytes(a, b, 0x6420);
        out.symbols.at[2 * run + i] = pick_bytes(a, b, 0x7531);
      }
    }
    return out;
  }

  SAMEBITS_INLINE uint32_t symbol(const Group& group, int index) const {
    return group.symbols.at[index / 4] >> index % 4 * 8 & (layout.is_half ? 0xF8 : 0xFF);
  }

  SAMEBITS_INLINE Escapes count_escapes(int64_t tile) const {
    Escapes escapes;
    for (int index = 0; index < kGroups; ++index) {
      const Group group = read(tile, index);
      SAMEBITS_UNROLL()
      for (int i = 0; i < kGroup; ++i) {
        const int rank = ranks[symbol(group, i)];
        escapes.first += rank >= kEscape;
        escapes.second += rank >= 2 * kEscape;
        escapes.third += rank >= 3 * kEscape;
      }
    }
    return escapes;
  }

  SAMEBITS_INLINE void write_tile(int64_t tile, uint32_t* body, uint32_t* tail,
                                  Escapes escapes) const {
    Writer<2> first{body + Layout::kCodes}, second{tail};
    Writer<2> third{second.to + words_of_codes(escapes.first)};
    Writer<8> bytes{third.to + words_of_codes(escapes.second)};
    for (int index = 0; index < kGroups; ++index) {
      const Group group = read(tile, index);
      store(body + 4 * index, group.plain);
      if (layout.is_half) write_planes(body + Layout::kFirstPlane, index, group.symbols);
      SAMEBITS_UNROLL()
      for (int i = 0; i < kGroup; ++i) {
        const int rank = ranks[symbol(group, i)];
        first.put(code(rank));
        if (rank >= kEscape) second.put(code(rank - kEscape));
        if (rank >= 2 * kEscape) third.put(code(rank - 2 * kEscape));
        if (rank >= 3 * kEscape) bytes.put(symbol(group, i));
      }
    }
    second.flush(), third.flush(), bytes.flush();
  }

  static SAMEBITS_INLINE uint32_t code(int rank) { return rank < kEscape ? rank : kEscape; }

  static SAMEBITS_INLINE void write_planes(uint32_t* planes, int group, const Words& symbols) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      uint32_t* to = planes + plane * kPlaneWords + group / 2;
      uint32_t word = group % 2 ? *to : 0;
      SAMEBITS_UNROLL()
      for (int four = 0; four < 4; ++four) {
        word |= (symbols.at[four] >> plane & kEachByte) << shift_in_plane(group, four);
      }
      *to = word;
    }
  }
};

// The first pass.
struct Measure {
  Encoding encoding;
  int64_t* tail_words;

  SAMEBITS_INLINE void operator()(int64_t tile) const {
    tail_words[tile] = encoding.count_escapes(tile).tail_words();
  }
};

// The second. If another thread changed the weights in between, a tail that no longer fits is left.
struct Write {
  Encoding encoding;
  const int64_t* ends;
  int64_t tail_words;
  uint32_t* data;

  SAMEBITS_INLINE void operator()(int64_t tile) const {
    const Layout& layout = encoding.layout;
    if (tile == 0) store(data, encoding.tables), data[layout.starts()] = 0;
    data[layout.starts() + tile + 1] = ends[tile];
    const auto escapes = encoding.count_escapes(tile);
    const int64_t start = ends[tile] - escapes.tail_words();
    if (start < 0 || ends[tile] > tail_words) return;
    encoding.write_tile(tile, data + layout.body(tile), data + layout.tails() + start, escapes);
  }
};

namespace cpu {
template <typename Pass>
void for_each_tile(const Pass& pass);
}

namespace cuda {
template <typename Pass>
void for_each_tile(const Pass& pass, void* stream);
}

}  // namespace samebits
