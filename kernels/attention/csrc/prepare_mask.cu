// Lays a mask out for the attention kernels, and sorts its tiles of 128 x 128.
//
// A tile that hides every key may be skipped, since its weights are exactly 0 beside that of any
// key in plain sight. But a query with no such key attends to the hidden ones. So a row of tiles
// skips only if one of its tiles shows a key to each of the queries. And nothing is skipped if q, k
// or v has an extreme value: a NaN or an infinity spreads through a weight of 0, and a huge score
// can outweigh the mask.
#include "masked.cuh"

namespace samebits {
namespace {

// Scaled scores within +-kLargestScore cannot bridge the gap between the other two.
constexpr float kHiddenUpTo = -65504, kInSightFrom = -10000, kLargestScore = 27000;

// A tile's traits. Each holds for all of its queries. The squares of a dense tile that is all False
// are written only if it is visited.
constexpr int kAllHidden = 1, kAllZeros = 2, kShowsAKey = 4, kUnwritten = 8;

constexpr int kTileThreads = Mask::kSquaresInTile * kWarp;

// In both of the kernels that lay a mask out, a thread block takes a tile, and a warp a row of its
// squares. Past the ends they repeat the last queries and keys, which changes no trait.
class OwnSquares {
 public:
  const int first_key;

  SAMEBITS_DEVICE OwnSquares(const GivenMask& given, const Mask& mask)
      : first_key(blockIdx.x % mask.key_tiles * kTileRows), given_(given), mask_(mask) {
    const int row_of_tiles = blockIdx.x / mask.key_tiles;
    slice_ = row_of_tiles / mask.distinct_tiles();
    row_ = row_of_tiles % mask.distinct_tiles() * Mask::kSquaresInTile + warp_id();
  }

  // One of the lane's two rows of the given mask.
  SAMEBITS_DEVICE const char* given_row(int r, int queries) const {
    const int query = min(own_row(row_ * Mask::kSquare, r), queries - 1);
    return given_.data + slice_ / mask_.heads * given_.strides[0] +
           slice_ % mask_.heads * given_.strides[1] + query * given_.strides[2];
  }

  // Notes the traits that every lane has found. Returns whether the squares are to be written.
  SAMEBITS_DEVICE bool agree(bool hidden, bool zeros, bool shows) const {
    const auto all = [](bool holds, int trait) { return __syncthreads_and(holds) ? trait : 0; };
    int traits = all(hidden, kAllHidden) | all(zeros, kAllZeros) | all(shows, kShowsAKey);
    if (traits & kAllHidden && given_.is_boolean && !mask_.per_key) traits |= kUnwritten;
    if (threadIdx.x == 0) mask_.traits[blockIdx.x] = traits;
    if (threadIdx.x == 0 && blockIdx.x == 0) *mask_.has_extremes = false;
    return !(traits & kUnwritten);
  }

  SAMEBITS_DEVICE MaskWords& operator[](int s) const {
    return *own_words(mask_, slice_, row_, first_key / Mask::kSquare + s);
  }

 private:
  const GivenMask& given_;
  const Mask& mask_;
  int slice_, row_;
};

template <typename T>
__global__ void pack_kernel(const Shape shape, const GivenMask given, const Mask mask) {
  const OwnSquares squares(given, mask);
  const char* rows[] = {squares.given_row(0, shape.queries), squares.given_row(1, shape.queries)};
  Accumulator<kTileRows> entries;
  const auto read_all = [&](auto read) {
    entries.for_each([&](float& x, int r, int column, int) {
      const int key = min(squares.first_key + own_column() + column, shape.keys - 1);
      x = read(rows[r] + key * given.strides[3]);
    });
  };
  if (given.is_boolean) {
    read_all([&](const char* entry) { return *entry ? 0 : mask.hidden; });
  } else {
    read_all([&](const char* entry) { return float(*reinterpret_cast<const T*>(entry)); });
  }

  bool hidden = true, zeros = true;
  float largest[] = {-INFINITY, -INFINITY};
  entries.for_each([&](float x, int r, int, int) {
    hidden &= x <= kHiddenUpTo, zeros &= x == 0, largest[r] = fmaxf(largest[r], x);
  });
  const bool shows = fminf(quad_max(largest[0]), quad_max(largest[1])) >= kInSightFrom;
  if (!squares.agree(hidden, zeros, shows)) return;
  const auto words = entries.rounded<T>();
#pragma unroll
  for (int s = 0; s < Mask::kSquaresInTile; ++s) squares[s] = same_bits<MaskWords>(words.at[s]);
}

// The usual dense mask, whose rows are whole, aligned loads of booleans.
bool has_whole_loads(const Shape& shape, const GivenMask& given, const Mask& mask) {
  const auto [of_batch, of_head, of_query, of_key] = given.strides;
  const auto offsets = reinterpret_cast<intptr_t>(given.data) | of_batch | of_head | of_query;
  return given.is_boolean && !mask.per_key && of_key == 1 &&
         (offsets | shape.keys) % sizeof(uint4) == 0;
}

// Gathers 16 booleans into as many bits. The product moves the low bit of each byte to the top.
SAMEBITS_DEVICE uint32_t bits_at(const char* from) {
  const auto words = same_bits<Pack<uint32_t, 4>>(__ldg(reinterpret_cast<const uint4*>(from)));
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) bits |= __vsetne4(words.at[i], 0) * 0x10204080u >> 28 << 4 * i;
  return bits;
}

// For such a mask. Each lane of a quad holds 32 keys of the quad's two rows, as bits.
template <typename T>
__global__ void pack_bits_kernel(const Shape shape, const GivenMask given, const Mask mask) {
  constexpr int kSquare = Mask::kSquare;
  const OwnSquares squares(given, mask);
  const int first = squares.first_key + lane_id() % 4 * 2 * kSquare, last = shape.keys - kSquare;
  uint32_t bits[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const char* row = squares.given_row(r, shape.queries);
    bits[r] = bits_at(row + min(first, last)) | bits_at(row + min(first + kSquare, last))
                                                    << kSquare;
  }
  const bool shows = quad_max(int{bits[0] != 0}) & quad_max(int{bits[1] != 0});
  if (!squares.agree((bits[0] | bits[1]) == 0, (bits[0] & bits[1]) == ~0u, shows)) return;
#pragma unroll
  for (int s = 0; s < Mask::kSquaresInTile; ++s) {
    MaskWords words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t of_two_squares = __shfl_sync(kAllLanes, bits[i % 2], s / 2, 4);
      const uint32_t pair = of_two_squares >> (s % 2 * kSquare + i / 2 * 8 + own_column());
      words.at[i] = narrow<T>(pair & 1 ? 0 : mask.hidden, pair & 2 ? 0 : mask.hidden);
    }
    squares[s] = words;
  }
}

// Looks for extreme values, if any tile could be skipped. A third of the thread blocks takes each
// of q, k and v.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, 4)
    extremes_kernel(const Attention job, const Mask mask) {
  int traits = 0;
#pragma unroll 4
  for (int64_t tile = threadIdx.x; tile < mask.tiles(); tile += kTileThreads) {
    traits |= mask.traits[tile];
  }
  if (!__syncthreads_or(traits & kAllHidden)) return;

  constexpr int N = kPackSize<T>, kAtOnce = 8;
  const Shape& shape = job.shape;
  const int which = blockIdx.x % 3, count = which == 0 ? shape.queries : shape.keys;
  const Heads x = which == 0 ? job.q : which == 1 ? job.k : job.v;
  const int packs = shape.head_size / N, step = kTileThreads / packs;
  const int per_head = parts(count, kAtOnce * step);
  const int own_first = threadIdx.x / packs, column = threadIdx.x % packs * N;
  // For a pack's squared length. It bounds those of the rows of q and k, and so their products.
  const float limit = which == 2 ? FLT_MAX : fminf(kLargestScore / (job.scale * packs), 1e30f);

  bool ordinary = true;
  for (int64_t task = blockIdx.x / 3; task < shape.all_heads() * per_head; task += gridDim.x / 3) {
    // Heads vary fastest, since a projection leaves those of a row side by side.
    const unsigned nth = task, heads = shape.all_heads();
    const Place place(shape, nth % heads, nth / heads);
    const Rows rows = place.in(x, count);
    Pack<T, N> loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int row = (place.part * kAtOnce + i) * step + own_first;
      loaded[i] = load<N>(reinterpret_cast<const T*>(rows[row]) + column);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Pack<float, N> values = convert<float>(loaded[i]);
      float squares = 0;
      for (int j = 0; j < N; ++j) squares = fmaf(values.at[j], values.at[j], squares);
      ordinary &= squares <= limit;  // Which a NaN is not.
    }
  }
  if (!ordinary) *mask.has_extremes = true;
}

// A warp writes the squares of a tile that is all False.
template <typename T>
SAMEBITS_DEVICE void write_hidden(const Mask& mask, int slice, int query_tile, int key_tile) {
  constexpr int kSide = Mask::kSquaresInTile;
  const uint32_t word = narrow<T>(mask.hidden, mask.hidden);
  for (int s = 0; s < kSide * kSide; ++s) {
    *own_words(mask, slice, query_tile * kSide + s / kSide, key_tile * kSide + s % kSide) =
        MaskWords{{word, word, word, word}};
  }
}

// A warp takes a row of tiles.
template <typename T>
__global__ void summary_kernel(const Shape shape, const Mask mask) {
  const int slice = blockIdx.x / mask.query_tiles, query_tile = blockIdx.x % mask.query_tiles;
  const int lane = lane_id();
  const uint8_t* traits = mask.traits + int64_t(mask.per_key ? slice : blockIdx.x) * mask.key_tiles;
  int* row = mask.summary + int64_t{blockIdx.x} * mask.summary_row_size();
  int *list = row + 1, *meetings = list + mask.key_tiles;

  bool seen = true, shows = false;
  for (int offset = lane; mask.seen_queries && offset < kTileRows; offset += kWarp) {
    const int query = min(query_tile * kTileRows + offset, shape.queries - 1);
    seen &= mask.seen_queries[int64_t{slice / mask.heads} * shape.queries + query];
  }
  for (int tile = lane; tile < mask.key_tiles; tile += kWarp) shows |= traits[tile] & kShowsAKey;
  const bool all_seen = __all_sync(kAllLanes, seen);
  const bool may_skip = __any_sync(kAllLanes, shows) && all_seen && !*mask.has_extremes;

  int count = 0;
  for (int start = 0; start < mask.key_tiles; start += kWarp) {
    const int tile = start + lane;
    const bool present = tile < mask.key_tiles;
    const int found = present ? traits[tile] : 0;
    const bool visited = present && !(may_skip && found & kAllHidden);
    const int flags = (visited ? 0 : kSkipped) | (all_seen && found & kAllZeros ? 0 : kMasked);
    const unsigned visitors = __ballot_sync(kAllLanes, visited);
    const int turn = count + __popc(visitors & ((1u << lane) - 1));
    if (present) meetings[tile] = turn << kFlagBits | flags;
    if (visited) list[turn] = tile << kFlagBits | flags;
    count += __popc(visitors);
  }
  if (lane == 0) row[0] = count;
  for (int tile = 0; !may_skip && !mask.per_key && tile < mask.key_tiles; ++tile) {
    if (traits[tile] & kUnwritten) write_hidden<T>(mask, slice, query_tile, tile);
  }
}

}  // namespace

void prepare_mask(const Attention& job, const GivenMask& given, const Mask& mask, void* stream) {
  const auto launch = [&](int64_t blocks, int threads) {
    return Launch{"attention", blocks, threads, 0, stream};
  };
  const int one_wave = 4 * current_device_has(cudaDevAttrMultiProcessorCount) / 3 * 3;
  dispatch_half(job.dtype, [&](auto element) {
    using T = decltype(element);
    const auto pack =
        has_whole_loads(job.shape, given, mask) ? pack_bits_kernel<T> : pack_kernel<T>;
    launch(mask.tiles(), mask.per_key ? kWarp : kTileThreads)(pack, job.shape, given, mask);
    launch(one_wave, kTileThreads)(extremes_kernel<T>, job, mask);
    launch(mask.slices() * mask.query_tiles, kWarp)(summary_kernel<T>, job.shape, mask);
  });
}

}  // namespace samebits
