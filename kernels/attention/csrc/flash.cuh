// Attention with no mask, rounded as torch's flash backend rounds it on Hopper. That takes the keys
// from the last to the first, in steps of 64, or of 128 for heads of 64. In each step:
//
//   new_max = max(row_max, the scores),  correction = 2^(c * (row_max - new_max))
//   p = 2^(r(c * score) - r(c * new_max)),  row_sum = fma(row_sum, correction, p[0]) + p[1] + ...
//   out = out * correction + p @ v
//
// where c = r(scale * log2(e)), r() rounds to fp32, and p is rounded to T for the product. Each
// lane sums its own p in the order of the columns. At the end the output is multiplied by the exact
// reciprocal of the quad's sum.
#pragma once

#include "causal.cuh"

namespace samebits {

// As power_of_two(), but a result may be subnormal, as in the backend. It takes four instructions.
SAMEBITS_DEVICE float gradual_power_of_two(float x) {
  asm volatile("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// It has the members of OnlineSoftmax, and takes each tile in kSteps, from its end.
template <typename T, int kHeadSize, int kSteps>
class FlashSoftmax {
  static constexpr int kKeys = kTileRows / kSteps;
  using Scores = Accumulator<kTileRows>;
  using Step = Accumulator<kKeys>;

 public:
  struct Halves {
    Operand<kKeys / 16> upper, lower;
    float between[2];
  };

  Accumulator<kHeadSize> out{};

  SAMEBITS_DEVICE void update_max(const Scores& tile, const RoundedScale& map) {
    float largest[kSteps][2];
#pragma unroll
    for (int s = 0; s < kSteps; ++s) tile_max(largest[s], step(tile, s), Unscaled{}, row_max_);
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int s = i / 2, r = i % 2;
      const float new_max = fmaxf(row_max_[r], largest[s][r]);
      const float finite = new_max == -INFINITY ? 0 : new_max;  // No key has been seen yet.
      correction_[s][r] = gradual_power_of_two(map.logit(r, row_max_[r] - finite));
      max_logit_[s][r] = map.logit(r, finite);
      row_max_[r] = new_max;
    }
  }

  SAMEBITS_DEVICE void rescale() { rescale_rows(out, correction_[0]); }

  SAMEBITS_DEVICE Scores exponentiate(const Scores& tile, const RoundedScale& map) {
    if (__builtin_expect(may_underflow(tile, map), false)) return powers<true>(tile, map);
    return powers<false>(tile, map);
  }

  SAMEBITS_DEVICE auto operand(const Scores& p) const {
    if constexpr (kSteps == 1) {
      return p.template rounded<T>();
    } else {
      return Halves{step(p, 0).template rounded<T>(),
                    step(p, 1).template rounded<T>(),
                    {correction_[1][0], correction_[1][1]}};
    }
  }

  // The log-sum-exp has the backend's bytes too, so its backward can follow.
  SAMEBITS_DEVICE auto finish(const Attention& job, const Place& place, int first_row) {
    float factors[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float sum = row_sum_[r] + __shfl_xor_sync(kAllLanes, row_sum_[r], 2);
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      factors[r] = sum > 0 ? reciprocal(sum) : 1;
      const int row = own_row(first_row, r);
      if (job.lse && row < job.shape.queries && lane_id() % 4 == 0) {
        job.lse[place.flat * job.shape.queries + row] =
            sum > 0 ? fmaf(row_max_[r], job.scale, __logf(sum)) : INFINITY;
      }
    }
    return out.scale_rows(factors[0], factors[1]).template rounded<T>();
  }

 private:
  struct Unscaled {
    SAMEBITS_DEVICE float logit(int, float x) const { return x; }
  };

  // Whether a weight of the warp's may be subnormal. In float16 that would round to 0 all the same.
  // As unsigned bits, the most negative score is the largest.
  SAMEBITS_DEVICE bool may_underflow(const Scores& tile, const RoundedScale& map) const {
    if constexpr (!std::is_same_v<T, BFloat16>) return false;
    const auto bits = [&](int i) { return __float_as_uint(tile.at[i]); };
    unsigned chains[] = {__float_as_uint(-0.f), __float_as_uint(-0.f)};
#pragma unroll
    for (int i = 0; i < tile.kSize; i += 2) {
      chains[i / 2 % 2] = __vimax3_u32(chains[i / 2 % 2], bits(i), bits(i + 1));
    }
    const auto margin = [&](int r) {
      return map.logit_less(r, __uint_as_float(chains[r]), max_logit_[kSteps - 1][r]);
    };
    return __any_sync(kAllLanes, fminf(margin(0), margin(1)) < FLT_MIN_EXP - 1);
  }

  template <bool kGradual>
  SAMEBITS_DEVICE Scores powers(const Scores& tile, const RoundedScale& map) {
    Scores p;
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      step(tile, s).for_each([&](float score, int r, int column, int i) {
        const float logit = map.logit_less(r, score, max_logit_[s][r]);
        const float x = kGradual ? gradual_power_of_two(logit) : power_of_two(logit);
        row_sum_[r] = column ? row_sum_[r] + x : fmaf(row_sum_[r], correction_[s][r], x);
        p.at[start_of(s) + i] = x;
      });
    }
    return p;
  }

  // 1 / x, correctly rounded for x from 2^-126 to 2^126. The operator would call a subroutine for
  // the rest, and a call makes ptxas serialise the kernel's products.
  static SAMEBITS_DEVICE float reciprocal(float x) {
    float guess;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
    return fmaf(guess, -fmaf(x, guess, -1), guess);
  }

  static constexpr SAMEBITS_DEVICE int start_of(int s) { return (kSteps - 1 - s) * Step::kSize; }

  static SAMEBITS_DEVICE Step step(const Scores& tile, int s) {
    Step part;
    part.for_each([&](float& x, int, int, int i) { x = tile.at[start_of(s) + i]; });
    return part;
  }

  float row_max_[2] = {-INFINITY, -INFINITY};  // Of the scores, before they are scaled.
  float row_sum_[2] = {0, 0};
  float correction_[kSteps][2], max_logit_[kSteps][2];
};

// The keys before `stop` in tiles, downwards. Only the first tile can have keys to hide.
struct KeysDownwards {
  int count, first;
  bool masked = true;

  SAMEBITS_DEVICE explicit KeysDownwards(int stop)
      : count(parts(stop, kTileRows)), first(count * kTileRows) {}

  SAMEBITS_DEVICE Visit next() {
    const Visit visit{first -= kTileRows, masked};
    masked = false;
    return visit;
  }
};

template <typename T, int kHeadSize, bool kIsCausal>
struct FlashOp : DenseOp<T, kHeadSize> {
  static constexpr bool kCausal = kIsCausal, kTakesHalves = kHeadSize == 128;
  using Softmax = FlashSoftmax<T, kHeadSize, kTakesHalves ? 2 : 1>;

  float logit_scale = this->scale * M_LOG2E;  // A product of doubles, unlike PlainOp's.

  template <int N>
  SAMEBITS_DEVICE KeysDownwards keys(const Place&, int first_query) const {
    return KeysDownwards(kCausal ? causal_stop(this->shape, first_query) : this->shape.keys);
  }

  template <int N>
  SAMEBITS_DEVICE auto logits(const Place&, int first_row) const {
    return [this, first_row](Visit visit) {
      return [this, first_row, visit](Accumulator<N>& tile) {
        if (visit.masked && kCausal) hide_later_keys<true>(tile, first_row, visit.first);
        if (visit.masked && !kCausal) hide_columns(tile, visit.first, this->shape.keys);
        return RoundedScale{logit_scale};
      };
    };
  }
};

}  // namespace samebits
