// Threads take ranges of tiles.
#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "decode.h"
#include "encode.h"
#include "vendor/core/cpu.h"

namespace samebits::cpu {
namespace {

// One tile's lists, each of which the level above takes its escapes from.
struct Lists {
  uint32_t tail[kMaxTailWords + kSlack], third[kSymbolWords + kSlack],
      second[kSymbolWords + kSlack];
};

// Returns how many words the next level's codes take.
int words_after(const uint32_t* codes, int words) {
  int escapes = 0;
  for (int i = 0; i < words; ++i) escapes += count_escapes(codes[i]);
  return words_of_codes(escapes);
}

// Calls `take` with the index and the symbols of each word of codes.
template <typename Take>
void expand_level(const uint32_t* codes, int words, uint32_t table, const uint32_t* escaped,
                  Take take) {
  for (int i = 0, next = 0; i < words; next += count_escapes(codes[i++])) {
    take(i, expand(codes[i], table, escaped, next));
  }
}

template <bool kHalf>
void decode_tile(const Decoding& job, int64_t tile, Lists& lists) {
  const Decoding::Tail stored = job.tail(tile);
  std::copy_n(stored.words, stored.count, lists.tail);
  const uint32_t *body = job.data + job.layout.body(tile), *first = body + Layout::kCodes;
  const int second_words = words_after(first, kGroups);
  const int third_words = words_after(lists.tail, second_words);
  const uint32_t *third = lists.tail + second_words, *tables = job.data;

  const auto into = [](uint32_t* list) {
    return [list](int i, const Words& symbols) { store(list + 4 * i, symbols); };
  };
  expand_level(third, third_words, tables[2], third + third_words, into(lists.third));
  expand_level(lists.tail, second_words, tables[1], lists.third, into(lists.second));
  expand_level(first, kGroups, tables[0], lists.second, [&](int i, const Words& symbols) {
    job.write(tile, i, Decoding::Group<kHalf>(body, i), symbols);
  });
}

}  // namespace

template <typename Pass>
void for_each_tile(const Pass& pass) {
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) pass(tile);
  };
  torch::stable::parallel_for(0, pass.encoding.layout.tiles(), kGrain / kTile, run);
}

template void for_each_tile(const Measure&);
template void for_each_tile(const Write&);

void decode(const Decoding& job) {
  const auto decode_one = job.layout.is_half ? decode_tile<true> : decode_tile<false>;
  const auto run = [&](int64_t begin, int64_t end) {
    Lists lists{};
    for (int64_t tile = begin; tile < end; ++tile) decode_one(job, tile, lists);
  };
  torch::stable::parallel_for(0, job.layout.tiles(), kGrain / kTile, run);
}

}  // namespace samebits::cpu
