// The two ways in which a block keeps whole rows in its registers, so that it reads them once.
#pragma once

#include "column_sums.cuh"
#include "rms_norm.cuh"

namespace samebits::row_block {

using rms_norm::kLanes;

// These kernels stop for sums between their loads, so they ask for their next bytes early.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same values as `convert` gives, for which nvcc takes one more instruction per bfloat16 pair.
template <typename To, typename T, int N>
__device__ __forceinline__ Pack<To, N> widened(const Pack<T, N>& pack) {
  if constexpr (std::is_same_v<T, BFloat16> && std::is_same_v<To, float>) {
    Pack<float, N> floats;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      floats.at[2 * i] = __uint_as_float(pack.words[i] << 16);
      floats.at[2 * i + 1] = __uint_as_float(pack.words[i] & 0xffff0000);
    }
    return floats;
  } else {
    return convert<To>(pack);
  }
}

// a * b + c, with one rounding.
template <typename W, int N>
__device__ __forceinline__ Pack<W, N> fused(const Pack<W, N>& a, const Pack<W, N>& b,
                                            Pack<W, N> c) {
#pragma unroll
  for (int i = 0; i < N; ++i) c.at[i] = fma(a.at[i], b.at[i], c.at[i]);
  return c;
}

template <typename W, int N>
__device__ __forceinline__ W total(const Pack<W, N>& values) {
  W sum = values.at[0];
#pragma unroll
  for (int i = 1; i < N; ++i) sum += values.at[i];
  return sum;
}

// A forward must add in torch's order, so its threads are the 128 lanes of torch's norms: lane t
// holds the groups t, t + 128, ... of four columns. The narrower the rows, the more of them a block
// takes, which keeps as many bytes in flight.
constexpr int kMaxGroups = kMaxWidth / (kLanes * kGroup);

template <typename T, int kGroups>
struct Tile {
  static_assert(kMaxGroups % kGroups == 0);
  static constexpr int kRows = kMaxGroups / kGroups;

  Pack<T, kGroup> at[kRows][kGroups];  // Zeros past a row's end.

  static constexpr int kStep = kLanes * kGroup;  // From one of a thread's groups to the next.

  static __device__ __forceinline__ int column(int group) {
    return group * kStep + threadIdx.x * kGroup;
  }

  // How many of this thread's groups lie in a row.
  static __device__ __forceinline__ int groups_in(int width) {
    return (width + kStep - 1 - column(0)) / unsigned{kStep};
  }

  static unsigned blocks(const Rows& rows) { return ceil_div(rows.count(), kRows); }

  static __device__ __forceinline__ bool has(const Rows& rows, int row) {
    return blockIdx.x * kRows + row < static_cast<unsigned>(rows.count());
  }

  // The last block repeats the last row.
  static __device__ __forceinline__ Place place(const Rows& rows, int row) {
    return rows[min(blockIdx.x * kRows + row, static_cast<unsigned>(rows.count()) - 1)];
  }

  __device__ __forceinline__ Tile(const Batch& x, const Rows& rows) {
    const int left = static_cast<int>(x.width) - column(0);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Cursor<T> from(x, place(rows, r), column(0));
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        at[r][i] = from.template stream<kGroup>(i * kStep < left, i * kStep);
      }
    }
  }

  // With the bytes of torch's RMSNorm. Lane l gets that of row l % kRows.
  __device__ __forceinline__ float reciprocal_rms(int width, float eps) const {
    __shared__ float parts[kRows][rms_norm::kParts];
    float squares[kRows] = {};
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (i * kStep >= width) break;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        squares[r] = rms_norm::add_squares(squares[r], widened<float>(at[r][i]));
      }
    }
    const float sum = rms_norm::warp_sums(squares);
    constexpr int kSpread = kWarp / kRows;
    if (lane_id() % kSpread == 0) parts[lane_id() / kSpread][threadIdx.x / kWarp] = sum;
    __syncthreads();
    return rms_norm::reciprocal_rms(rms_norm::combine(parts[lane_id() % kRows]), width, eps);
  }
};

// Calls `f` with the fewest groups that hold a row, as an integral_constant. A row of float has
// twice the bytes, so it does with one size fewer.
template <typename T, typename F>
void dispatch_groups(int64_t width, F&& f) {
  if constexpr (sizeof(T) == 2) {
    if (width <= kMaxWidth / 4) return f(std::integral_constant<int, kMaxGroups / 4>{});
  }
  if (width <= kMaxWidth / 2) return f(std::integral_constant<int, kMaxGroups / 2>{});
  f(std::integral_constant<int, kMaxGroups>{});
}

// A backward is free to choose its order, so each of its threads takes kColumns neighbours.
constexpr int kMaxThreads = kMaxWidth / kColumns;
constexpr int kUsualThreads = kUsualWidth / kColumns;

inline unsigned threads_for(int64_t width) { return ceil_div(width, kColumns * kWarp) * kWarp; }

// One full wave of blocks on an H100, or two if the windows stay long, so that other GPUs waste
// less of their last one. Several blocks of narrow rows share a multiprocessor.
inline RowWindows windows_for(const Rows& rows, int64_t width) {
  const int64_t wave = 132 * std::max<int64_t>(kUsualThreads / threads_for(width), 1);
  return {rows, rows.count() < 64 * wave ? wave : 2 * wave};
}

// Sums K values over the block, with one barrier. Calls take two buffers in turn, so a warp that
// runs ahead cannot overwrite what another has yet to read.
template <typename W, int K>
class BlockSums {
 public:
  // The warps that a block lacks count as zeros.
  __device__ __forceinline__ BlockSums() {
    __shared__ Pack<W, K> buffers[2][kWarp];
    if (threadIdx.x < kWarp) buffers[0][threadIdx.x] = buffers[1][threadIdx.x] = {};
    __syncthreads();
    read_ = &buffers[0][lane_id()];
    written_ = reinterpret_cast<W*>(buffers) + lane_id() / kSpread * kWarp + threadIdx.x / kWarp;
  }

  __device__ __forceinline__ void operator()(W (&values)[K]) {
    const W of_warp = rms_norm::warp_sums(values);
    if (lane_id() % kSpread == 0) written_[turn_ * K] = of_warp;
    __syncthreads();
    const Pack<W, K> parts = read_[turn_];
    turn_ ^= kWarp;
    W sum = total(parts);
#pragma unroll
    for (int step = kSpread / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    rms_norm::broadcast(values, sum);
  }

 private:
  static constexpr int kSpread = kWarp / K;  // So many lanes hold each value.

  // A buffer has each warp's part of the first value, then each one's of the second, and so on.
  const Pack<W, K>* read_;
  W* written_;
  int turn_ = 0;
};

// Calls f(place, g, x) for each row of the block's window, with this thread's columns of the
// incoming gradient and of x, or zeros past the row's end. The next row's loads are in flight
// during the call's barriers, and the row after it is on its way to L2.
template <typename T, typename F>
__device__ __forceinline__ void for_each_row(const Rows& rows, const Window& window,
                                             const Batch& grad, const Batch& x, F&& f) {
  const int column = threadIdx.x * kColumns;
  const int end = column < static_cast<int>(x.width) ? window.end : 0;  // Of this thread's loads.
  Place next{window.batch, window.from(rows, window.begin)};
  Cursor<T> g_at(grad, next, column), x_at(x, next, column);
  const auto load = [&](const Cursor<T>& from) {
    return from.template stream<kColumns>(next.position < end);
  };
  auto next_g = load(g_at), next_x = load(x_at);
  while (next.position < window.end) {
    const Place at = next;
    const auto this_g = next_g, this_x = next_x;
    do {
      ++next.position, g_at.at += grad.row_stride, x_at.at += x.row_stride;
    } while (rows.choices > 1 && next.position < window.end &&
             rows.choice_of(next) != window.choice);
    next_g = load(g_at), next_x = load(x_at);
    if (next.position + 1 < end) {
      prefetch(g_at.at + grad.row_stride), prefetch(x_at.at + x.row_stride);
    }
    f(at, this_g, this_x);
  }
}

}  // namespace samebits::row_block
