// Deals the tiles of a product out to persistent workers, so that the last wave is nearly full.
//
// The tiles that are left after the whole waves are cut into pieces along k. Independent sums would
// change the bytes, so each piece continues the sum of the one before it. That one ran a wave
// earlier, so it is seldom late, and on a worker of a lower number, which the GPU has started
// first.
#pragma once

#include "../core/scalar.h"

namespace samebits {

// The slices from `from` to `to` of a tile's sum, which has `slices` equal ones.
struct Task {
  int tile, from, to, slices;

  SAMEBITS_INLINE bool is_first() const { return from == 0; }
  SAMEBITS_INLINE bool is_last() const { return to == slices; }

  // Its share of a tile's `steps`.
  SAMEBITS_INLINE int begin(int steps) const { return unsigned(steps * from) / slices; }
  SAMEBITS_INLINE int end(int steps) const { return unsigned(steps * to) / slices; }
};

// The workers form `slices` teams, and the tiles that are left form `share` sets of a team's size.
// The sets' slices are laid end to end, and each team takes the next `share`. A team moves along k
// together, so that it shares its operands in L2.
struct Schedule {
  int workers, waves;
  int left;  // The tiles after the whole waves.
  int slices, share;

  // `steps` is the least that a tile has.
  static Schedule of(int tiles, int workers, int steps) {
    constexpr int kMostSlices = 6;
    constexpr int kLeastSteps = 4;  // Of a slice.
    constexpr int kHandOver = 2;    // The time of one, in steps.
    Schedule best{workers, tiles / workers, tiles % workers, 1, tiles % workers > 0};
    int least = best.share * steps;
    for (int slices = 2; slices <= kMostSlices && slices <= workers && best.left; ++slices) {
      const int share = ceil_div(best.left, workers / slices);
      const int time = ceil_div(steps * share, slices) + kHandOver + slices / 2;
      const bool has_waves = best.waves * share >= slices - 1;  // One between each two pieces.
      if (has_waves && steps >= slices * kLeastSteps && time < least) {
        best.slices = slices, best.share = share, least = time;
      }
    }
    return best;
  }

  double length() const { return waves + double(share) / slices; }  // In tiles.
  SAMEBITS_INLINE bool has_pieces() const { return slices > 1; }
  SAMEBITS_INLINE int first_left() const { return waves * workers; }
};

// One worker's tasks, in order. Its share lies in at most two tiles, and it does the later first.
class Tasks {
 public:
  SAMEBITS_INLINE Tasks(const Schedule& schedule, int worker)
      : schedule_(schedule), worker_(worker) {}

  SAMEBITS_INLINE bool next(Task& task) {
    const auto& [workers, waves, left, slices, share] = schedule_;
    for (; done_ < 2 && left > 0; ++done_) {
      const unsigned size = unsigned(workers) / slices, team = worker_ / size;
      const int set = team * share / slices + 1 - done_, which = set * size + worker_ % size;
      const int from = team * share - set * slices, to = from + share;
      if (to <= 0 || which >= left) continue;
      const int later = to < slices ? unsigned(slices - to + share - 1) / share : 0;  // Pieces.
      if (wave_ + later < waves) break;
      task = {waves * workers + which, from > 0 ? from : 0, to < slices ? to : slices, slices};
      ++done_;
      return true;
    }
    task = {wave_ * workers + worker_, 0, 1, 1};
    return wave_++ < waves;
  }

 private:
  const Schedule& schedule_;
  int worker_, done_ = 0, wave_ = 0;
};

// The order of a matrix's tiles: down a band of rows, and then across it. The tiles of a wave then
// lie near a square, and share their operands in L2.
//
// A cluster's thread blocks lie one above the other. In a last row that only one of them would
// fill, they lie side by side.
struct Bands {
  static constexpr unsigned kBlocks = 2;  // Of a cluster.
  unsigned rows, columns, height;         // `rows` and `height` count clusters.
  bool has_flat_row;

  // A thread block's part of a tile.
  struct Place {
    int row, column;
    bool is_flat;
  };

  // `rows` counts thread blocks.
  static Bands of(unsigned rows, unsigned columns, unsigned about) {
    const bool has_flat_row = rows % kBlocks == 1;
    const unsigned whole = ceil_div(rows - has_flat_row, kBlocks);
    const unsigned bands = whole < about ? 1 : (whole + about / 2) / about;
    return {whole, columns, unsigned(whole ? ceil_div(whole, bands) : 1), has_flat_row};
  }

  int size() const { return rows * columns + has_flat_row * ceil_div(columns, kBlocks); }

  SAMEBITS_INLINE Place at(unsigned tile, unsigned rank) const {
    const unsigned last = rows ? (rows - 1) / height : 0, own = tile / (height * columns);
    const unsigned band = own < last ? own : last, top = band * height;
    const unsigned tall = band == last ? rows - top : height;
    unsigned within = tile - top * columns;
    if (has_flat_row && band == last) {  // A flat tile comes before those with the same columns.
      const unsigned run = within / (kBlocks * tall + 1);
      if (within == run * (kBlocks * tall + 1)) {
        return {int(kBlocks * rows), int(kBlocks * run + rank), true};
      }
      within -= run + 1;
    }
    return {int(kBlocks * (top + within % tall) + rank), int(within / tall), false};
  }
};

}  // namespace samebits
