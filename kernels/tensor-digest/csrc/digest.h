// digest = sum over i of mix(word[i] + (bytes + i) * kStep), modulo 2^64
//
// The words are a sample's bytes, eight at a time, with every NaN set to all ones. A sum of
// integers has no order, so any split of the work gives the same digest. `mix` is one-to-one, so a
// change that stays inside one word always shows.
#pragma once

#include "samples.h"

namespace samebits {

// Finds the NaNs among all the elements of a word at once.
struct NanFinder {
  uint64_t signs;   // The top bit of each element.
  uint64_t excess;  // Added to an element's magnitude, it carries into that bit only for a NaN.
  int sign_bit;

  // `largest` is the largest magnitude that is no NaN, as bits.
  NanFinder(int element_bytes, uint64_t largest) : sign_bit(8 * element_bytes - 1) {
    const uint64_t sign = uint64_t{1} << sign_bit;
    const uint64_t in_each_element = ~uint64_t{0} / (sign | (sign - 1));
    signs = sign * in_each_element;
    excess = (sign - 1 - largest) * in_each_element;
  }

  SAMEBITS_INLINE uint64_t signs_of_nans(uint64_t word) const {
    return ((word & ~signs) + excess) & signs;
  }

  // NaNs are rare, so most packets pay only for the test.
  SAMEBITS_INLINE Packet made_alike(Packet packet) const {
    const uint64_t low = signs_of_nans(packet.low), high = signs_of_nans(packet.high);
    if (__builtin_expect((low | high) == 0, 1)) return packet;
    return {packet.low | low | (low - (low >> sign_bit)),
            packet.high | high | (high - (high >> sign_bit))};
  }
};

struct Digest {
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15, kFactor = 0xD6E8FEB86659FD93;

  Samples samples;
  NanFinder nans;
  uint64_t* out;  // One for each sample.

  static SAMEBITS_INLINE uint64_t mix(uint64_t x) {
    x = (x ^ x >> 32) * kFactor;
    x = (x ^ x >> 32) * kFactor;
    return x ^ x >> 32;
  }

  // What a packet at this index adds to its sample's digest.
  SAMEBITS_INLINE uint64_t term(Packet packet, int64_t index) const {
    const Packet words = nans.made_alike(packet);
    const uint64_t key = (samples.bytes + 2 * index) * kStep;
    return mix(words.low + key) + mix(words.high + key + kStep);
  }
};

namespace cpu {
void digest(const Digest& job);
}

namespace cuda {
void digest(const Digest& job, void* stream);
}

}  // namespace samebits
