// out = r(r(r(sums) + bias) + residual), from a warp's accumulators to either layout.
//
// r() rounds to T, as eager PyTorch does. A warp has two rows of each strip, a quad one pixel of
// each row, and a lane two of each eight channels. Half floats trade places, so that a quad's store
// fills a sector of 32 bytes.
#pragma once

#include "job.h"
#include "vendor/tiles/fragments.cuh"

namespace samebits::convolution {

// A strip is so many outputs high and wide. With upsampling they lie two apart.
constexpr int kStrip = 8;

struct Corner {
  int channel, frame, column, row, sample;
};

// One row of two strips that lie abreast, or that interleave.
template <typename T, int kColumns>
class Row {
 public:
  SAMEBITS_DEVICE Row(const Job& job, const Corner& corner, const float* left, const float* right)
      : job_(job),
        corner_(corner),
        sums_{left, right},
        bias_(static_cast<const T*>(job.bias) + corner.channel + own_column()),
        biases_(job.bias ? channels() : 0) {}

  SAMEBITS_DEVICE void write() const {
    if (corner_.row >= job_.out.height) return;
    if constexpr (kColumns == kNarrowest) {  // The channels may be odd.
      write_singly();
    } else if (sizeof(T) == 4 || !job_.channels_first) {
      write_pixel(0), write_pixel(1);
    } else if constexpr (sizeof(T) == 2) {
      write_planes();
    }
  }

 private:
  static constexpr int kEights = kColumns / 8;
  static constexpr int kAtOnce = kColumns == 128          ? 16
                                 : kColumns == kNarrowest ? 2
                                                          : 6;  // Loads under way.

  template <int N>
  static SAMEBITS_DEVICE Pack<T, N> read(const void* from, int64_t index) {
    const auto* word = reinterpret_cast<const Word<T, N>*>(static_cast<const T*>(from) + index);
    return same_bits<Pack<T, N>>(__ldg(word));
  }

  SAMEBITS_DEVICE int column_of(int strip) const {
    return corner_.column +
           (job_.upsample ? lane_id() / 4 * 2 + strip : strip * kStrip + lane_id() / 4);
  }

  SAMEBITS_DEVICE int64_t plane() const {
    return int64_t{job_.out.frames} * job_.out.height * job_.out.width;
  }

  // That of the tile's first channel.
  SAMEBITS_DEVICE int64_t index_of(int column) const {
    const Video& out = job_.out;
    const int64_t pixel = (int64_t{corner_.frame} * out.height + corner_.row) * out.width + column;
    return corner_.sample * plane() * out.channels + (job_.channels_first
                                                          ? corner_.channel * plane() + pixel
                                                          : pixel * out.channels + corner_.channel);
  }

  SAMEBITS_DEVICE int channels() const { return job_.out.channels - corner_.channel; }

  SAMEBITS_DEVICE Pack<T, 2> rounded(int strip, int eight) const {
    Pack<float, 2> pair;
    pair.at[0] = sums_[strip][4 * eight], pair.at[1] = sums_[strip][4 * eight + 1];
    return convert<T>(pair);
  }

  SAMEBITS_DEVICE Pack<T, 2> biased(int strip, int eight) const {
    Pack<T, 2> bias;
    bias.at[0] = bias.at[1] = T(-0.0f);  // Adding it changes nothing.
    if (8 * eight < biases_) bias = read<2>(bias_, 8 * eight);
    return rounded(strip, eight) + bias;
  }

  // Stores value(i) at first + offset(i), wherever that is not negative.
  template <int kCount, int kBatch, typename Offset, typename Value>
  SAMEBITS_DEVICE void put(int64_t first, Offset offset, Value value) const {
    using Values = decltype(value(0));
    constexpr int N = sizeof(Values) / sizeof(T);
#pragma unroll
    for (int start = 0; start < kCount; start += kBatch) {
      Values residuals[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto at = offset(start + i);
        if (job_.residual && at >= 0) residuals[i] = read<N>(job_.residual, first + at);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto at = offset(start + i);
        const Values own = value(start + i);
        T* to = static_cast<T*>(job_.out.data) + first + at;
        if (at >= 0) store(to, job_.residual ? own + residuals[i] : own);
      }
    }
  }

  // An even lane gets its own and its neighbour's `low`, and an odd lane their `high`.
  static SAMEBITS_DEVICE Pack<T, 4> traded(uint32_t low, uint32_t high) {
    const bool is_odd = lane_id() % 2;
    const uint32_t other = __shfl_xor_sync(kAllLanes, is_odd ? low : high, 1);
    return same_bits<Pack<T, 4>>(uint2{is_odd ? other : low, is_odd ? high : other});
  }

  static SAMEBITS_DEVICE int traded_place() { return own_column() + lane_id() % 2 * 6; }

  SAMEBITS_DEVICE void write_pixel(int strip) const {
    const int column = column_of(strip), count = column < job_.out.width ? channels() : 0;
    const auto inside = [&](int channel) { return channel < count ? channel : -1; };
    if constexpr (sizeof(T) == 4) {
      put<kEights, kAtOnce>(
          index_of(column), [&](int i) { return inside(8 * i + own_column()); },
          [&](int i) { return biased(strip, i); });
    } else {
      put<kEights / 2, kAtOnce / 2>(
          index_of(column), [&](int i) { return inside(16 * i + traded_place()); },
          [&](int i) {
            return traded(biased(strip, 2 * i).words[0], biased(strip, 2 * i + 1).words[0]);
          });
    }
  }

  // After the transposition a quad has one channel, and a lane four neighbouring pixels.
  SAMEBITS_DEVICE void write_planes() const {
    const int column = corner_.column + (job_.upsample ? 2 * own_column() : traded_place());
    const int count = column < job_.out.width ? channels() : 0;
    const auto transposed = [&](int strip, int eight) {
      uint32_t word = biased(strip, eight).words[0];
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
      return word;
    };
    put<kEights, kAtOnce>(
        index_of(column) + lane_id() / 4 * plane(),
        [&](int i) { return 8 * i < count ? 8 * i * plane() : -1; },
        [&](int i) {
          const uint32_t left = transposed(0, i), right = transposed(1, i);
          if (!job_.upsample) return traded(left, right);
          return same_bits<Pack<T, 4>>(
              uint2{__byte_perm(left, right, 0x5410), __byte_perm(left, right, 0x7632)});
        });
  }

  SAMEBITS_DEVICE void write_singly() const {
    const int64_t apart = job_.channels_first ? plane() : 1;
    const auto channel = [](int i) { return i / 2 * 8 + own_column() + i % 2; };
#pragma unroll
    for (int strip = 0; strip < 2; ++strip) {
      const int count = column_of(strip) < job_.out.width ? channels() : 0;
      put<2 * kEights, 2 * kAtOnce>(
          index_of(column_of(strip)),
          [&](int i) { return channel(i) < count ? channel(i) * apart : -1; },
          [&](int i) {
            const auto own = same_bits<Pack<T, 1>>(rounded(strip, i / 2).at[i % 2]);
            const bool has_bias = job_.bias && channel(i) < count;
            return has_bias ? own + read<1>(job_.bias, corner_.channel + channel(i)) : own;
          });
    }
  }

  const Job& job_;
  Corner corner_;
  const float* sums_[2];
  const T* bias_;  // Of the lane's first channel.
  int biases_;
};

}  // namespace samebits::convolution
