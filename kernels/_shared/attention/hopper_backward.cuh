// The backward on Hopper, in five matrix products. gradients.cuh has the arithmetic.
//
// A thread block owns 128 keys, whose gradients stay in registers, and streams the queries past
// them in blocks of 64. Each warpgroup makes ds for half of the keys and leaves it in shared
// memory. They take turns to multiply a whole ds by the keys, one step late so that neither waits
// for the other. A writer thread adds that share of q.grad to a sum in global memory.
//
// Those additions go in the order of the keys: a counter for each block of queries says whose turn
// it is. A thread block draws its task from another counter once it is running, and waits only for
// tasks drawn before its own. So it never waits for one that has not started, however few the GPU
// runs at a time.
#pragma once

#include <cuda/atomic>

#include "gradients.cuh"
#include "hopper.cuh"

namespace samebits::hopper {

struct BackwardPlan {
  CUtensorMap q, k, v, out_grad;
  unsigned per_head;
  unsigned abreast;  // The heads whose tasks alternate.
};

// A block of q.grad in fp32, in the order in which a warpgroup holds it.
template <int kHeadSize>
struct QuerySums {
  float4 at[kHeadSize / 8][kGroupWarps * kWarp];
};

template <typename Op>
struct BackwardShared {
  using T = typename Op::Value;
  static constexpr int kStages = Op::kHeadSize == 64 ? 4 : 2;

  Tile<T, kTileRows, Op::kHeadSize> k, v;
  Tile<T, kBlock, Op::kHeadSize> q[kStages], out_grad[kStages];
  Tile<T, kTileRows, kBlock> ds[kConsumers];  // Step n uses buffer, warpgroup and writer n % 2.
  QuerySums<Op::kHeadSize> q_grad[kConsumers];
  RowTerms terms[kStages];
  Barrier keys_arrived;
  Ring<kStages> ring;
  Ring<kConsumers> ds_ring, q_grad_ring;
  unsigned ticket;

  SAMEBITS_DEVICE void init(int* tickets) {
    ticket = atomicAdd(tickets, 1);
    keys_arrived.init(1);
    ring.init(1, kConsumerWarps * kWarp);
    ds_ring.init(kConsumerWarps, kGroupWarps);
    q_grad_ring.init(kGroupWarps, 1);
  }
};

template <typename Op>
class BackwardBlock {
  using T = typename Op::Value;
  using Shared = BackwardShared<Op>;

 public:
  SAMEBITS_DEVICE BackwardBlock(const Op& op, const Gradients& grads, const BackwardPlan& plan)
      : op_(op), grads_(grads), plan_(plan), place_(place_of(shared_.ticket)) {}

  SAMEBITS_DEVICE void produce() {
    shared_.keys_arrived.arrive_expecting(sizeof(shared_.k) + sizeof(shared_.v));
    const Index index = index_of(place_);
    for (int row = 0; row < kTileRows; row += kBlock) {
      load_rows(shared_.k, row, plan_.k, index, first_key() + row, shared_.keys_arrived);
      load_rows(shared_.v, row, plan_.v, index, first_key() + row, shared_.keys_arrived);
    }
    for_each_step([&](unsigned step, int first, Meeting) {
      const auto slot = Slot<Shared::kStages>::nth(step);
      Barrier& full = shared_.ring.acquire(slot, 2 * sizeof(shared_.q[0]) + sizeof(RowTerms));
      load_rows(shared_.q[slot.stage], 0, plan_.q, index, first, full);
      load_rows(shared_.out_grad[slot.stage], 0, plan_.out_grad, index, first, full);
      load_value(shared_.terms[slot.stage], grads_.terms[block_of(first)], full);
    });
  }

  SAMEBITS_DEVICE void consume(int warp) {
    const int group = warp / kGroupWarps, row = warp * kWarpRows, first_row = first_key() + row;
    const auto logits = op_.template gradient_logits<false>(place_, first_row);
    KeyGradients<Op> sums;
    shared_.keys_arrived.wait(0);

    const unsigned steps = for_each_step([&](unsigned step, int first, Meeting meeting) {
      const auto slot = Slot<Shared::kStages>::nth(step);
      const auto half = Slot<kConsumers>::nth(step);
      const RowTerms& terms = shared_.terms[slot.stage];
      Square p, ds;
      shared_.ring.wait_full(slot);
      dot_rows(p, shared_.k, group * kGroupRows, shared_.q[slot.stage]);
      dot_rows(ds, shared_.v, group * kGroupRows, shared_.out_grad[slot.stage]);

      await<1>(p);
      sums.exponentiate(p, logits, {first, meeting.masked}, terms, op_.shape.keys - first_row);
      auto rounded_p = p.rounded<T>();
      await<0>(ds);
      sums.differentiate(ds, p, terms);
      auto rounded_ds = ds.rounded<T>();
      add_product(sums.v, rounded_p, shared_.out_grad[slot.stage]);
      add_product(sums.k, rounded_ds, shared_.q[slot.stage]);

      shared_.ds_ring.wait_empty(half);
      shared_.ds[half.stage].store(rounded_ds, row);
      shared_.ds_ring.publish(half);
      await<0>(sums.v, sums.k);
      shared_.ring.release_by_lane(slot);
      if (step > 0 && half.stage != group) multiply_by_keys(step - 1);
    });
    if (steps > 0 && (steps - 1) % kConsumers == group) multiply_by_keys(steps - 1);
    sums.store(op_, grads_, place_, first_row);
  }

  // For the thread that adds one warpgroup's shares of q.grad.
  SAMEBITS_DEVICE void write(int group) {
    auto* sums = reinterpret_cast<QuerySums<Op::kHeadSize>*>(grads_.q_sums);
    for_each_step([&](unsigned step, int first, Meeting meeting) {
      const auto half = Slot<kConsumers>::nth(step);
      if (half.stage != group) return;
      const ::cuda::atomic_ref<int, ::cuda::thread_scope_device> turn(
          grads_.counters[1 + block_of(first)]);
      shared_.q_grad_ring.wait_full(half);
      while (turn.load(::cuda::memory_order_acquire) != meeting.turn) {
      }
      ptx::fence_proxy_async(ptx::space_global);
      store_floats(sums[block_of(first)], shared_.q_grad[group], meeting.turn > 0);
      await_store_reads();
      shared_.q_grad_ring.release(half);
      await_stores();
      ptx::fence_proxy_async(ptx::space_global);
      turn.store(meeting.turn + 1, ::cuda::memory_order_release);
    });
  }

 private:
  // Tasks that follow each other are of different heads. That gives each a start on the next one of
  // its own head, which must add after it.
  SAMEBITS_DEVICE Place place_of(unsigned ticket) const {
    const unsigned together = plan_.abreast * plan_.per_head, within = ticket % together;
    const unsigned first = ticket / together * plan_.abreast;
    const unsigned heads = min(plan_.abreast, unsigned(op_.shape.all_heads()) - first);
    return {op_.shape, first + within % heads, static_cast<int>(within / heads)};
  }

  SAMEBITS_DEVICE int first_key() const { return place_.part * kTileRows; }

  SAMEBITS_DEVICE int64_t block_of(int first_query) const {
    return place_.flat * op_.shape.query_blocks() + first_query / kBlock;
  }

  // Calls f(step, first query, meeting) for each block of queries that is not skipped. Causal tasks
  // go from the last block down: they all have that one, so each can start right behind the last.
  template <typename F>
  SAMEBITS_DEVICE unsigned for_each_step(F&& f) const {
    unsigned step = 0;
#pragma unroll 1
    for (int passed = 0; passed < op_.shape.queries; passed += kBlock) {
      const int first = Op::kCausal ? (op_.shape.query_blocks() - 1) * kBlock - passed : passed;
      const Meeting meeting = op_.meeting(place_, first, first_key());
      if (!meeting.skipped) f(step++, first, meeting);
    }
    return step;
  }

  SAMEBITS_DEVICE void multiply_by_keys(unsigned step) {
    const auto half = Slot<kConsumers>::nth(step);
    Accumulator<Op::kHeadSize> share;
    shared_.ds_ring.wait_full(half);
    dot_columns(share, shared_.ds[half.stage], shared_.k);
    shared_.q_grad_ring.wait_empty(half);
    await<0>(share);
    shared_.ds_ring.release(half);
#pragma unroll
    for (int i = 0; i < share.kSize; i += 4) {
      shared_.q_grad[half.stage].at[i / 4][threadIdx.x % (kGroupWarps * kWarp)] = {
          share.at[i], share.at[i + 1], share.at[i + 2], share.at[i + 3]};
    }
    shared_.q_grad_ring.publish(half);
  }

  Shared& shared_ = dynamic_shared<Shared>();
  const Op& op_;
  const Gradients& grads_;
  const BackwardPlan& plan_;
  const Place place_;
};

template <typename Op>
__global__ void __launch_bounds__(kThreads, 1)
    backward_kernel(const __grid_constant__ Op op, const __grid_constant__ Gradients grads,
                    const __grid_constant__ BackwardPlan plan) {
  specialise([&] { dynamic_shared<BackwardShared<Op>>().init(grads.counters); },
             [&](int warp) {
               BackwardBlock<Op> block(op, grads, plan);
               if (warp < kConsumers) block.write(warp);
               if (warp == kConsumers) block.produce();
             },
             [&](int warp) { BackwardBlock<Op>(op, grads, plan).consume(warp); });
}

// Scales and rounds one block of the sums.
template <typename T, int kHeadSize>
__global__ void __launch_bounds__(kGroupWarps* kWarp)
    round_sums_kernel(const Attention job, const Gradients grads) {
  const Place place = Place::of(job.shape, job.shape.query_blocks());
  const auto& sums = reinterpret_cast<const QuerySums<kHeadSize>*>(grads.q_sums)[blockIdx.x];
  Accumulator<kHeadSize> q_grad;
#pragma unroll
  for (int i = 0; i < q_grad.kSize; i += 4) {
    const float4 four = __ldcs(&sums.at[i / 4][threadIdx.x]);
    q_grad.at[i] = four.x, q_grad.at[i + 1] = four.y;
    q_grad.at[i + 2] = four.z, q_grad.at[i + 3] = four.w;
  }
  q_grad.scale_rows(job.scale, job.scale)
      .template rounded<T>()
      .store(place.in(grads.q, job.shape.queries), place.part * kBlock + warp_id() * kWarpRows);
}

template <typename Op>
void backward(const Op& op, const Gradients& grads, void* stream) {
  using T = typename Op::Value;
  static_assert(sizeof(BackwardShared<Op>) <= kMostSharedBytes);
  bind_context();
  const Shape& shape = op.shape;
  const int tiles = parts(shape.keys, kTileRows);
  // Twice the heads that run at once. With many more, their sums would not stay in L2.
  const unsigned abreast =
      std::max(2 * current_device_has(cudaDevAttrMultiProcessorCount) / tiles, 1);
  const BackwardPlan plan{
      map_of<T>(op.q, shape, shape.queries), map_of<T>(op.k, shape, shape.keys),
      map_of<T>(op.v, shape, shape.keys),    map_of<T>(grads.out, shape, shape.queries),
      static_cast<unsigned>(tiles),          abreast};
  make_row_terms(op, grads, stream);
  Launch{"attention_backward", shape.all_heads() * tiles, kThreads, sizeof(BackwardShared<Op>),
         stream}(backward_kernel<Op>, op, grads, plan);
  Launch{"attention_backward", shape.all_heads() * shape.query_blocks(), kGroupWarps * kWarp, 0,
         stream}(round_sums_kernel<T, Op::kHeadSize>, static_cast<const Attention&>(op), grads);
}

}  // namespace samebits::hopper
