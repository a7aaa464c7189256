// Sol's routing, in fp32. With g = scale * log2(e), and block means q[A] and centred k[B]:
//
//   z = g * q[A] . k[B],  threshold = tau * sqrt(g^2 * sum(q[A]^2 * variance of k) + 1e-6)
//
// (A, B) is exact if z > threshold, if they are neighbours, or if either is a sink. Every other key
// block counts as if all its keys had the logit z. That is the same for all of A's rows, so those
// blocks are summed here, by an online softmax whose state the attention kernel carries on.
//
// A warp takes eight query blocks through the key blocks, 128 at a time: first a lane has four key
// blocks for the logits, and then four channels for the values.
#pragma once

#include "../vendor/attention/softmax.cuh"
#include "summaries.cuh"

namespace samebits::prepare {

constexpr int kRouted = 8;
constexpr int kLaneBlocks = 4;
constexpr int kChunk = kLaneBlocks * kWarp;

struct Routing {
  Shape shape;
  float log2_scale;
  Sparsity sparsity;
  Range shared;  // In blocks.
  const float *q_means, *k_means, *v_sums, *variances;
  Route* routes;
  uint32_t* lists;
};

SAMEBITS_DEVICE float warp_max(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

class Router {
 public:
  using Eight = Pack<float, kRouted>;  // A value for each query block.

  struct Shared {
    Eight q[kHeadSize], weights[kChunk];
  };

  SAMEBITS_DEVICE Router(const Routing& job, Shared& shared, int64_t head, int first)
      : job_(job), shared_(shared), head_(head), first_(first), blocks_(job.shape.query_blocks()) {
    const auto variances = load<kLaneChannels>(job.variances + head * kHeadSize + channel());
#pragma unroll
    for (int a = 0; a < kRouted; ++a) {
      const int64_t block = head * blocks_ + min(first + a, blocks_ - 1);
      const auto q = load<kLaneChannels>(job.q_means + block * kHeadSize + channel());
      float spread = 0;
      for (int i = 0; i < kLaneChannels; ++i) {
        shared.q[channel() + i].at[a] = q.at[i];
        spread = fmaf(q.at[i] * q.at[i], variances.at[i], spread);
      }
      const float g = job.log2_scale;
      rows_[a].threshold = job.sparsity.tau * sqrtf(fmaf(g * g, warp_sum(spread), 1e-6f));
    }
    __syncwarp();
  }

  SAMEBITS_DEVICE void take_chunk(int start) {
    float dots[kRouted][kLaneBlocks] = {};
    const float* k = job_.k_means + head_ * kHeadSize * blocks_;
#pragma unroll 8
    for (int c = 0; c < kHeadSize; ++c, k += blocks_) {
      const Eight q = shared_.q[c];
#pragma unroll
      for (int j = 0; j < kLaneBlocks; ++j) {
        const float value = __ldg(k + min(key_block(start, j), blocks_ - 1));
#pragma unroll
        for (int a = 0; a < kRouted; ++a) dots[a][j] = fmaf(q.at[a], value, dots[a][j]);
      }
    }
#pragma unroll
    for (int a = 0; a < kRouted; ++a) decide(a, start, dots[a]);
    __syncwarp();

    const float* v = job_.v_sums + (head_ * blocks_ + start) * kHeadSize + channel();
#pragma unroll 8
    for (int b = 0; b < min(kChunk, blocks_ - start); ++b) {
      const Eight weights = shared_.weights[b];
      const Channels values = load<kLaneChannels>(v + b * kHeadSize);
#pragma unroll
      for (int a = 0; a < kRouted; ++a) {
        float* out = rows_[a].out.at;
        for (int i = 0; i < kLaneChannels; ++i) out[i] = fmaf(weights.at[a], values.at[i], out[i]);
      }
    }
    __syncwarp();
  }

  SAMEBITS_DEVICE void finish() const {
#pragma unroll
    for (int a = 0; a < kRouted; ++a) {
      if (first_ + a >= blocks_) break;
      const Row& row = rows_[a];
      Route& route = job_.routes[head_ * blocks_ + first_ + a];
      store(route.out + channel(), row.out);
      const float sum = warp_sum(row.sum);
      if (lane_id() == 0) {
        route.row_max = row.row_max, route.row_sum = sum;
        route.listed = row.listed, route.last_listed = row.last_listed;
      }
    }
  }

 private:
  struct Row {
    float threshold, row_max = -FLT_MAX, sum = 0;
    Channels out{};
    int listed = 0, last_listed = 0;
  };

  static SAMEBITS_DEVICE int channel() { return lane_id() * kLaneChannels; }
  static SAMEBITS_DEVICE int key_block(int start, int j) { return start + j * kWarp + lane_id(); }

  // Lists one query block's exact key blocks, and leaves the others' weights in shared memory.
  SAMEBITS_DEVICE void decide(int a, int start, const float (&dots)[kLaneBlocks]) {
    Row& row = rows_[a];
    const Sparsity& sparsity = job_.sparsity;
    const int own = first_ + a;
    const int64_t flat = head_ * blocks_ + own;
    float logits[kLaneBlocks], new_max = row.row_max;
#pragma unroll
    for (int j = 0; j < kLaneBlocks; ++j) {
      const int block = key_block(start, j);
      const bool present = block < blocks_ && own < blocks_, shared = job_.shared.has(block);
      const float z = job_.log2_scale * dots[j];
      const bool exact = z > row.threshold || abs(own - block) <= 1 || shared ||
                         sparsity.sink_keys.has(block) || sparsity.sink_queries.has(own);
      const uint32_t bits = __ballot_sync(kAllLanes, present && exact && !shared);
      if (present && sparsity.mask) sparsity.mask[flat * blocks_ + block] = exact;
      if (present && lane_id() == 0) job_.lists[flat * parts(blocks_, 32) + block / 32] = bits;
      row.listed += __popc(bits);
      if (bits) row.last_listed = start + j * kWarp + 31 - __clz(bits);
      logits[j] = present && !exact ? z : -INFINITY;
      new_max = fmaxf(new_max, logits[j]);
    }
    new_max = warp_max(new_max);
    const float factor = power_of_two(row.row_max - new_max);
    row.row_max = new_max;
    row.sum *= factor;
    for (float& value : row.out.at) value *= factor;
#pragma unroll
    for (int j = 0; j < kLaneBlocks; ++j) {
      const float weight = power_of_two(logits[j] - new_max);
      shared_.weights[j * kWarp + lane_id()].at[a] = weight;
      row.sum = fmaf(weight, rows_in(key_block(start, j), job_.shape), row.sum);
    }
  }

  const Routing& job_;
  Shared& shared_;
  const int64_t head_;
  const int first_, blocks_;
  Row rows_[kRouted];
};

__global__ void __launch_bounds__(kWarps* kWarp, 3) route(const __grid_constant__ Routing job) {
  __shared__ Router::Shared shared[kWarps];
  const int blocks = job.shape.query_blocks();
  const Place place = Place::of(job.shape, parts(blocks, kWarps * kRouted));
  const int first = (place.part * kWarps + warp_id()) * kRouted;
  if (first >= blocks) return;
  Router router(job, shared[warp_id()], place.flat, first);
  for (int start = 0; start < blocks; start += kChunk) router.take_chunk(start);
  router.finish();
}

}  // namespace samebits::prepare
