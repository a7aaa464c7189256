// The forward on Hopper. softmax.cuh has the arithmetic, and op.cuh what an op adds.
//
// A thread block takes one tile of 128 queries after another. They stay in registers while keys and
// values stream past in tiles of 128. A warpgroup issues one tile's scores together with the last
// tile's values, and does its softmax while the other warpgroup's products run. The next queries
// and keys arrive during the epilogue, and the output leaves by TMA.
//
// The two thread blocks of a cluster each fetch half of every tile for both. That halves the
// traffic from L2, and with it saves power, which is what limits this kernel.
#pragma once

#include "hopper.cuh"
#include "op.cuh"

namespace samebits::hopper {

struct ForwardPlan {
  CUtensorMap q, k, v, out;
  unsigned tasks, per_head;
  int cluster;
};

// The order of a thread block's tasks. A cluster takes neighbouring tiles of one head.
struct EvenTasks {
  static constexpr int kInTurn = 1;

  static SAMEBITS_DEVICE unsigned first() { return blockIdx.x; }
  static SAMEBITS_DEVICE unsigned after(unsigned task) { return task + gridDim.x; }
  static SAMEBITS_DEVICE Place place(const Shape& shape, const ForwardPlan& plan, unsigned task) {
    return Place::of(shape, plan.per_head, task);
  }
};

// A thread block takes a late tile and then an early one, so that all turns are equally long. Of an
// odd count, the last tile goes with one past the end. A cluster takes the same tiles of two heads,
// which have the same keys.
struct CausalTasks {
  static constexpr int kInTurn = 2;

  static SAMEBITS_DEVICE unsigned first() { return 2 * blockIdx.x; }
  static SAMEBITS_DEVICE unsigned after(unsigned task) {
    return task % 2 ? task - 1 + 2 * gridDim.x : task + 1;
  }
  static SAMEBITS_DEVICE Place place(const Shape& shape, const ForwardPlan& plan, unsigned task) {
    const unsigned shift = plan.cluster - 1, turn = task / 2 >> shift, turns = plan.per_head / 2;
    const int tiles = parts(shape.queries, kTileRows), nth = turn % turns, early = nth - tiles % 2;
    return {shape, (turn / turns << shift) + (task / 2 & shift),
            task % 2 == 0 ? tiles - 1 - nth
            : early < 0   ? tiles
                          : early};
  }
};

template <typename Op>
using TasksOf = std::conditional_t<Op::kCausal, CausalTasks, EvenTasks>;

template <typename Op>
struct ForwardShared {
  using Keys = Tile<typename Op::Key, kTileRows, Op::kHeadSize>;
  using Values = Tile<typename Op::Value, kTileRows, Op::kHeadSize>;
  using Outputs = Tile<typename Op::Out, kTileRows, Op::kHeadSize>;
  // With lists a thread block has only one task, so its output can take the queries' place.
  using Spare = std::conditional_t<Op::kHasLists, char, Outputs>;
  static constexpr int kStages = std::min<int>(
      (kMostSharedBytes - sizeof(Keys) - sizeof(Spare)) / (sizeof(Keys) + sizeof(Values)), 4);
  static_assert(kStages >= 2);

  Keys q, k[kStages];
  Values v[kStages];
  Spare spare;
  Ring<1> q_ring;
  Ring<kStages> k_ring, v_ring;

  SAMEBITS_DEVICE Outputs& out() {
    if constexpr (Op::kHasLists) {
      return q;
    } else {
      return spare;
    }
  }

  SAMEBITS_DEVICE void init(int cluster) {
    q_ring.init(1, kConsumerWarps);
    k_ring.init(1, cluster * kConsumerWarps);
    v_ring.init(1, cluster * kConsumerWarps);
  }
};

template <typename Op>
class ForwardProducer {
  using Tasks = TasksOf<Op>;

 public:
  SAMEBITS_DEVICE ForwardProducer(const Op& op, const ForwardPlan& plan) : op_(op), plan_(plan) {}

  SAMEBITS_DEVICE void run() {
    Slot<1> q_slot;
#pragma unroll 1
    for (unsigned task = Tasks::first(); task < plan_.tasks; task = Tasks::after(task)) {
      const Place place = Tasks::place(op_.shape, plan_, task);
      if constexpr (Op::kSkipsHeads) {
        if (op_.skips(place)) continue;
      }
      const int first_query = place.part * kTileRows;
      Barrier& full = shared_.q_ring.acquire(q_slot, sizeof(shared_.q));
      for (int row = 0; row < kTileRows; row += kBlock) {
        load_rows(shared_.q, row, plan_.q, index_of(place), first_query + row, full);
      }
      q_slot = q_slot.next();

      const Index head{place.head / op_.group, place.batch};
      auto keys = op_.template keys<kTileRows>(place, first_query);
#pragma unroll 1
      for (int i = 0; i < keys.count; ++i) {
        const int first = keys.next().first;
        fetch(head, first, first + kBlock);
      }
      if constexpr (Op::kHasLists) fetch_lists(place, first_query);
    }
    if (plan_.cluster > 1) shared_.k_ring.drain(slot_), shared_.v_ring.drain(slot_);
  }

 private:
  // A tile's two halves are one block from each list, so they go through the same rings.
  SAMEBITS_DEVICE void fetch_lists(const Place& place, int first_query) {
    auto low = op_.listed(place, first_query), high = op_.listed(place, first_query + kBlock);
#pragma unroll 1
    for (int i = 0; i < max(low.count, high.count); ++i) {
      fetch(index_of(place), i < low.count ? low.next().first : -1,
            i < high.count ? high.next().first : -1);
    }
  }

  // Fills the next slot with the blocks that begin at these keys. A negative one is left out.
  SAMEBITS_DEVICE void fetch(Index head, int low, int high) {
    const bool has_low = !Op::kHasLists || low >= 0, has_high = !Op::kHasLists || high >= 0;
    const auto fill = [&](auto& tile, auto& ring, const CUtensorMap& map) {
      Barrier& full = ring.acquire(slot_, (has_low + has_high) * sizeof(tile) / 2);
      if (Op::kSharesKeys && plan_.cluster > 1) {
        const int row = blockIdx.x % 2 * kBlock;
        load_rows(tile, row, map, head, low + row, full, true);
      } else {
        if (has_low) load_rows(tile, 0, map, head, low, full);
        if (has_high) load_rows(tile, kBlock, map, head, high, full);
      }
    };
    fill(shared_.k[slot_.stage], shared_.k_ring, plan_.k);
    fill(shared_.v[slot_.stage], shared_.v_ring, plan_.v);
    slot_ = slot_.next();
  }

  const Op& op_;
  const ForwardPlan& plan_;
  ForwardShared<Op>& shared_ = dynamic_shared<ForwardShared<Op>>();
  Slot<ForwardShared<Op>::kStages> slot_;
};

template <typename Op>
class ForwardConsumer {
  using Queries = Operand<kStepsIn<typename Op::Key, Op::kHeadSize>>;
  using Softmax = typename Op::Softmax;
  using Tasks = TasksOf<Op>;

 public:
  SAMEBITS_DEVICE ForwardConsumer(const Op& op, const ForwardPlan& plan, int warp)
      : op_(op), plan_(plan), row_(warp * kWarpRows), ping_pong_(warp / kGroupWarps) {}

  SAMEBITS_DEVICE void run() {
    Slot<1> q_slot;
#pragma unroll 1
    for (unsigned task = task_from(Tasks::first()); task < plan_.tasks;
         task = task_from(Tasks::after(task))) {
      const Place place = Tasks::place(op_.shape, plan_, task);
      const int first_query = place.part * kTileRows, first_row = first_query + row_;
      Queries q;
      shared_.q_ring.wait_full(q_slot);
      shared_.q.load(q, row_);
      pin(q);
      q_slot = q_slot.next();

      Softmax softmax;
      if constexpr (Op::kHasLists) op_.start(softmax, q, place, first_row);
      mainloop<kTileRows>(softmax, q, op_.template keys<kTileRows>(place, first_query),
                          op_.template logits<kTileRows>(place, first_row), 0);
      if constexpr (Op::kHasLists) attend_list(softmax, q, place, first_row);
      epilogue(softmax, task);
    }
    await_store_reads();
  }

 private:
  // This thread block's first task from `task` on whose head is not skipped. With a `continue` in
  // run(), ptxas no longer knows that a warp stays together, and serialises the mainloop.
  SAMEBITS_DEVICE unsigned task_from(unsigned task) const {
    if constexpr (Op::kSkipsHeads) {
      while (task < plan_.tasks && op_.skips(Tasks::place(op_.shape, plan_, task))) {
        task = Tasks::after(task);
      }
      task = uniform(task);
    }
    return task;
  }

  // Takes N keys from each of the next slots, from their row `row` on.
  template <int N, typename Keys, typename Logits>
  SAMEBITS_DEVICE void mainloop(Softmax& softmax, const Queries& q, Keys keys, const Logits& logits,
                                int row) {
    constexpr bool kInStep = N == kTileRows;  // With lists, the warpgroups' counts differ.
    if (Op::kHasLists && keys.count == 0) return;
    Accumulator<N, Sum<typename Op::Key>> scores;

    Visit visit = keys.next();
    shared_.k_ring.wait_full(slot_);
    dot_rows(scores, q, shared_.k[slot_.stage], row);
    await<0>(scores);
    release(shared_.k_ring, slot_);
    // Only now are the queries sure to be in registers: an arrival does not wait for ldmatrix.
    // With lists there is no next task.
    if constexpr (!Op::kHasLists) shared_.q_ring.release({});
    const auto first_map = logits(visit)(scores);
    softmax.update_max(scores, first_map);
    auto p = softmax.operand(softmax.exponentiate(scores, first_map));
    if (keys.count > 1) shared_.k_ring.wait_full(slot_.next());

#pragma unroll 1
    for (int i = 1; i < keys.count; ++i) {
      const auto previous = slot_;
      slot_ = slot_.next();
      visit = keys.next();
      if (kInStep) ping_pong_.take();
      dot_rows(scores, q, shared_.k[slot_.stage], row);
      // For the previous tile, while the scores run. Without lists, the output begins as zeros.
      if (Op::kHasLists || i > 1) softmax.rescale();
      shared_.v_ring.wait_full(previous);
      begin_values(softmax, p, previous.stage, row);
      if (kInStep && !Op::kTakesHalves) ping_pong_.pass();

      const auto of_tile = logits(visit);
      await<1>(scores);
      release(shared_.k_ring, slot_);
      const auto map = of_tile(scores);
      softmax.update_max(scores, map);
      if constexpr (Op::kTakesHalves) {  // The first half's product has run beside that.
        ping_pong_.pass();
        end_values(softmax, p, previous.stage);
      }
      auto tile = softmax.exponentiate(scores, map);
      // ptxas moves an await up to the last branch, which would put it before the exponentials.
      // This wait is a branch.
      pin(tile);
      if (i + 1 < keys.count) shared_.k_ring.wait_full(slot_.next());
      await<0>(softmax.out, tile);
      release(shared_.v_ring, previous);
      p = softmax.operand(tile);
    }

    softmax.rescale();
    shared_.v_ring.wait_full(slot_);
    begin_values(softmax, p, slot_.stage, row);
    if constexpr (Op::kTakesHalves) end_values(softmax, p, slot_.stage);
    await<0>(softmax.out);
    release(shared_.v_ring, slot_);
    slot_ = slot_.next();
  }

  // Issues the product with the values, or with their upper half.
  template <typename Weights>
  SAMEBITS_DEVICE void begin_values(Softmax& softmax, Weights& p, int stage, int row) {
    if constexpr (Op::kTakesHalves) {
      add_product(softmax.out, p.upper, shared_.v[stage], kBlock);
    } else {
      add_product(softmax.out, p, shared_.v[stage], row);
    }
  }

  template <typename Halves>
  SAMEBITS_DEVICE void end_values(Softmax& softmax, Halves& p, int stage) {
    await<0>(softmax.out);
    rescale_rows(softmax.out, p.between);
    add_product(softmax.out, p.lower, shared_.v[stage]);
  }

  SAMEBITS_DEVICE void attend_list(Softmax& softmax, const Queries& q, const Place& place,
                                   int first_row) {
    const auto own = op_.listed_ends(place, first_row);
    const int others = op_.listed_ends(place, first_row ^ kBlock).count;
    mainloop<kBlock>(softmax, q, own, op_.listed_logits(), row_ / kBlock * kBlock);
    for (int i = own.count; i < others; ++i, slot_ = slot_.next()) {
      shared_.k_ring.wait_full(slot_);
      release(shared_.k_ring, slot_);
      shared_.v_ring.wait_full(slot_);
      release(shared_.v_ring, slot_);
    }
  }

  // Each warp stages and stores its own rows.
  SAMEBITS_DEVICE void epilogue(Softmax& softmax, unsigned task) {
    asm volatile("" : "+r"(task));  // So its place is worked out again, and not kept in registers.
    const Place place = Tasks::place(op_.shape, plan_, task);
    const int first_row = place.part * kTileRows + row_;
    const auto out = softmax.finish(op_, place, first_row);
    await_store_reads();
    __syncwarp();
    shared_.out().store(out, row_);
    ptx::fence_proxy_async(ptx::space_shared);
    __syncwarp();
    if (lane_id() == 0) store_rows(shared_.out(), row_, plan_.out, index_of(place), first_row);
  }

  template <typename Ring>
  SAMEBITS_DEVICE void release(Ring& ring, typename Ring::Slot slot) const {
    Op::kSharesKeys ? ring.release_in_cluster(slot, plan_.cluster) : ring.release(slot);
  }

  const Op& op_;
  const ForwardPlan& plan_;
  const int row_;  // The warp's first in a tile.
  const PingPong ping_pong_;
  ForwardShared<Op>& shared_ = dynamic_shared<ForwardShared<Op>>();
  Slot<ForwardShared<Op>::kStages> slot_;
};

template <typename Op>
__global__ void __launch_bounds__(kThreads, 1)
    forward_kernel(const __grid_constant__ Op op, const __grid_constant__ ForwardPlan plan) {
  specialise([&] { dynamic_shared<ForwardShared<Op>>().init(plan.cluster); },
             [&](int warp) {
               if (warp == 0) ForwardProducer<Op>(op, plan).run();
             },
             [&](int warp) { ForwardConsumer<Op>(op, plan, warp).run(); });
}

template <typename Op>
void forward(const Op& op, void* stream) {
  static_assert(sizeof(ForwardShared<Op>) <= kMostSharedBytes);
  static_assert(!(Op::kHasLists && Op::kSharesKeys));
  bind_context();
  const Shape& shape = op.shape;
  const int processors = current_device_has(cudaDevAttrMultiProcessorCount);
  const int tiles = parts(shape.queries, kTileRows), paired = tiles + tiles % 2;

  // A pair takes two tiles of one head, so an odd count makes a task of nothing.
  const auto waves = [&](int each) { return ceil_div(shape.all_heads() * each, processors); };
  const bool pairs = Op::kCausal ? op.group % 2 == 0 : 100 * waves(paired) <= 101 * waves(tiles);
  const int cluster = Op::kSharesKeys && pairs ? 2 : 1;
  const unsigned per_head = Op::kCausal || cluster > 1 ? paired : tiles;
  const int64_t tasks = shape.all_heads() * per_head;
  require_launchable(tasks);

  using Key = typename Op::Key;
  using Value = typename Op::Value;
  const int values = sizeof(Value) == 1 ? parts(shape.keys, kTileRows) * kTileRows : shape.keys;
  Shape of_keys = shape;
  of_keys.heads /= op.group;
  const ForwardPlan plan{map_of<Key>(op.q, shape, shape.queries),
                         map_of<Key>(op.k, of_keys, shape.keys),
                         map_of<Value>(op.v, of_keys, values),
                         map_of<typename Op::Out>(op.out, shape, shape.queries, kWarpRows),
                         static_cast<unsigned>(tasks),
                         per_head,
                         cluster};
  // The tasks are dealt out in advance, except with lists, whose lengths differ too much.
  const int64_t turns = tasks / TasksOf<Op>::kInTurn;
  const int64_t blocks =
      Op::kHasLists ? turns : std::min<int64_t>(turns, processors / cluster * cluster);
  Launch{"attention", blocks,
         kThreads,    sizeof(ForwardShared<Op>),
         stream,      static_cast<unsigned>(cluster)}(forward_kernel<Op>, op, plan);
}

}  // namespace samebits::hopper
