// Reads each sample of a strided tensor as its contiguous copy would be laid out, 16 bytes at a
// time.
#pragma once

#include <type_traits>

#include "vendor/core/scalar.h"

namespace samebits {

constexpr int kPacketBytes = 16;
constexpr int kMaxAxes = 64;  // Any more axes of size 2 would overflow a count of bytes.

struct Packet {
  uint64_t low, high;
};

struct Samples {
  struct Axis {
    uint64_t size, stride;
  };

  const char* data;
  int64_t count;
  int64_t stride;  // From one sample to the next. Every stride here counts bytes.
  int64_t bytes;   // In one sample.
  int rank;
  Axis axes[kMaxAxes];  // From the innermost, which is a run of adjacent bytes.

  Samples(const void* first, int64_t count, int64_t stride, int64_t element_bytes)
      : data(static_cast<const char*>(first)),
        count(count),
        stride(count > 1 ? stride : 0),
        bytes(element_bytes),
        rank(1),
        axes{{static_cast<uint64_t>(element_bytes), 1}} {}

  // An axis that continues the one inside it is merged with that.
  void add_outer_axis(uint64_t size, uint64_t step) {
    bytes *= size;
    Axis& inner = axes[rank - 1];
    if (size == 1 || step == inner.size * inner.stride) {
      inner.size *= size;
    } else {
      axes[rank++] = {size, step};
    }
  }

  SAMEBITS_INLINE int64_t packets() const { return ceil_div(bytes, kPacketBytes); }

  // Calls `f` with the size of the widest load that is always aligned and never leaves a run.
  template <typename F>
  void with_load_size(F&& f) const {
    uint64_t multiples = reinterpret_cast<uintptr_t>(data) | stride;
    for (int axis = 1; axis < rank; ++axis) multiples |= axes[0].size | axes[axis].stride;
    if (multiples % 16 == 0) return f(std::integral_constant<int, 16>{});
    if (multiples % 8 == 0) return f(std::integral_constant<int, 8>{});
    if (multiples % 4 == 0) return f(std::integral_constant<int, 4>{});
    if (multiples % 2 == 0) return f(std::integral_constant<int, 2>{});
    return f(std::integral_constant<int, 1>{});
  }

  SAMEBITS_INLINE const char* at(int64_t sample, uint64_t byte) const {
    const char* address = data + sample * stride;
    SAMEBITS_UNROLL(1)
    for (int axis = 0; axis < rank - 1; ++axis) {
      const uint64_t outer = byte / axes[axis].size;
      address += (byte - outer * axes[axis].size) * axes[axis].stride;
      byte = outer;
    }
    return address + byte * axes[rank - 1].stride;
  }

  // One that lies wholly inside the sample.
  template <int kLoadSize>
  SAMEBITS_INLINE Packet whole_packet(int64_t sample, int64_t index) const {
    static_assert(kPacketBytes % kLoadSize == 0);
    using Part = std::conditional_t<kLoadSize >= 4, uint32_t, uint8_t>;
    struct __attribute__((aligned(kLoadSize), may_alias)) Load {
      Part parts[kLoadSize / sizeof(Part)];
    } loads[kPacketBytes / kLoadSize];
    SAMEBITS_UNROLL()
    for (int i = 0; i < kPacketBytes / kLoadSize; ++i) {
      loads[i] = *reinterpret_cast<const Load*>(at(sample, index * kPacketBytes + i * kLoadSize));
    }
    return same_bits<Packet>(loads);
  }

  // The last one may reach past the sample's end, and has zeros there.
  template <int kLoadSize>
  SAMEBITS_INLINE Packet packet(int64_t sample, int64_t index) const {
    const int64_t first = index * kPacketBytes;
    if (first + kPacketBytes <= bytes) return whole_packet<kLoadSize>(sample, index);
    Packet last{0, 0};
    SAMEBITS_UNROLL(1)
    for (int64_t byte = bytes - 1; byte >= first; --byte) {
      last = {last.low << 8 | static_cast<uint8_t>(*at(sample, byte)),
              last.high << 8 | last.low >> 56};
    }
    return last;
  }
};

}  // namespace samebits
