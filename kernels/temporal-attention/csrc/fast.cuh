// The forward with both products in 8 bits. The weights are unsigned, and the output is a sum in
// int32 until the end.
//
// Against a row's running maximum, a long tail of small weights would all round to 0. So a row has
// a unit, 2^level, that follows each tile's own largest weight, downwards too. The sums follow by a
// shift, which needs no second set of registers. The unit falls only as far as the sums still fit,
// which is to 2^-24 of the weight so far. With v = step * int8 in each tile:
//
//   w = round(2^(logit - level) * step),  out += w @ int8,  total += sum(w) / step
#pragma once

#include "int8.cuh"

namespace samebits {

struct ValuedAffine : Affine {
  float log_step;  // Of the tile's values.
};

template <typename T>
class IntegerSoftmax {
 public:
  Accumulator<kHeadSize, int> out{};

  template <int N>
  SAMEBITS_DEVICE void update_max(const Accumulator<N, int>& tile, const ValuedAffine& map) {
    add_sums();
    float largest[2];
    tile_max(largest, tile, map, level_);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // In floats, which spares the exponentials a wait for conversions.
      const float least = map.log_step - kLogLargest + 0.5f - level_[r];
      const float wanted = (map.logit(r, largest[r]) + least + kWhole) - kWhole;
      const float room = __clz(held_[r]) - (32 - kHeldBits), bounded = fmaxf(wanted, -room);
      const float rise = bounded < 0 && bounded > -kLeastFall ? 0 : bounded;
      level_[r] += rise;
      total_[r] *= power_of_two(-rise);
      shift_[r] = __float_as_int(rise + kWhole) - __float_as_int(kWhole);
      held_[r] = shift_[r] > 0 ? (held_[r] >> min(shift_[r], 31)) + 1 : held_[r] << -shift_[r];
    }
  }

  // One funnel shift moves a sum either way.
  SAMEBITS_DEVICE void rescale() {
    if (__any_sync(kAllLanes, shift_[0] | shift_[1])) {
      const int bits[] = {32 + min(shift_[0], 31), 32 + min(shift_[1], 31)};
      out.for_each([&](int& x, int r, int, int) { x = x * (int64_t{1} << 32) >> bits[r]; });
    }
  }

  // Times 2^-24 a weight is a subnormal float16, whose bits are that weight, rounded.
  template <int N>
  SAMEBITS_DEVICE auto exponentiate(const Accumulator<N, int>& tile, const ValuedAffine& map) {
    const float less[] = {level_[0] + 24 - map.log_step, level_[1] + 24 - map.log_step};
    Accumulator<N> weights;
    weights.for_each([&](float& x, int r, int, int i) {
      x = power_of_two(map.logit_less(r, tile.at[i], less[r]));
    });
    auto halves = weights.template rounded<Half>();

    uint32_t pairs[2] = {};  // No sum needs more than 16 bits, so a word holds two.
    halves.for_each([&](uint32_t word, int r, int) { pairs[r] += word; });
    own_sums_ = __byte_perm(pairs[0], pairs[1], 0x5410) + __byte_perm(pairs[0], pairs[1], 0x7632);
    per_step_ = power_of_two(-map.log_step);
    return halves;
  }

  // No weight changes lanes, so they end up out of the keys' order. prepare/quantise.cuh has put v
  // in the same one.
  template <int kSteps>
  static SAMEBITS_DEVICE Operand<kSteps / 2> operand(const Operand<kSteps>& halves) {
    Operand<kSteps / 2> bytes;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      bytes.at[i / 4][i % 4] =
          __byte_perm(halves.at[i / 2][i % 2], halves.at[i / 2][i % 2 + 2], 0x6420);
    }
    return bytes;
  }

  // A row that saw no key is zeros.
  template <typename Op>
  SAMEBITS_DEVICE auto finish(const Op& op, const Place& place, int) {
    add_sums();
    const Balance& balance = op.balances[place.flat];
    const float factors[] = {__fdividef(1, total_[0]), __fdividef(1, total_[1])};
    Accumulator<kHeadSize> result;
    result.for_each([&](float& x, int r, int column, int i) {
      const int channel = own_column() + column;
      const float mean = __ldg(&balance.v.mean[channel]), unit = __ldg(&balance.v_units[channel]);
      x = total_[r] > 0 ? fmaf(out.at[i] * factors[r], unit, mean) : 0;
    });
    return result.rounded<T>();
  }

 private:
  // Of the previous tile. Here its shuffles run beside the search for the next maximum.
  SAMEBITS_DEVICE void add_sums() {
    const uint32_t both = quad_sum(own_sums_);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int sum = r ? both >> 16 : both & 0xffff;
      held_[r] += sum;
      total_[r] = fmaf(sum, per_step_, total_[r]);
    }
  }

  static constexpr float kWhole = 0x1.8p23f;   // A sum with it is a whole number.
  static constexpr float kLogLargest = 7.96f;  // 249, so that a coarse logit cannot pass 255.
  static constexpr int kHeldBits = 24;         // 127 times this, and one more tile, fits int32.
  static constexpr int kLeastFall = 3;         // A smaller one is not worth a pass over the sums.

  static constexpr float kLowestLevel = -0x1p18f;  // That of a tile that is all hidden.

  float level_[2] = {kLowestLevel, kLowestLevel}, total_[2] = {0, 0};
  int held_[2] = {0, 0};  // At least the sum of w.
  int shift_[2];
  uint32_t own_sums_ = 0;  // This lane's sums of w in the last tile, 16 bits for each row.
  float per_step_ = 0;
};

template <typename T>
struct FastOp : Int8Op<T> {
  using Value = int8_t;
  using Softmax = IntegerSoftmax<T>;

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place& place, int first_row) const {
    return [of_keys = Int8Op<T>::template logits<N>(place, first_row)](Visit visit) {
      return [of_tile = of_keys(visit), log_step = visit.scales.y](Accumulator<N, int>& tile) {
        return ValuedAffine{of_tile(tile), log_step};
      };
    };
  }
};

}  // namespace samebits
