// Deals the tiles of a product out to persistent workers, so that the last wave is nearly full.
//
// The tiles that are left after the whole waves are cut into pieces along k. Independent sums would
// change the bytes, so each piece continues the sum of the one before it. That one ran a wave
// earlier, so it is seldom late, and on a worker of a lower number, which the GPU has started first.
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
  static Schedule of(int tiles, int workers, int steps, int most_slices = 6) {
    constexpr int kLeastSteps = 4;  // Of a slice.
    constexpr int kHandOver = 2;    // The time of one, in steps.
    Schedule best{workers, tiles / workers, tiles % workers, 1, tiles % workers > 0};
    int least = best.share * steps;
    for (int slices = 2; slices <= most_slices && slices <= workers && best.left; ++slices) {
      const int share = ceil_div(best.left, workers / slices);
      const int time = ceil_div(steps * share, slices) + kHandOver + slices / 2;
      const bool has_waves = best.waves * share >= slices - 1;  // One between each two pieces.
      if (has_waves && steps >= slices * kLeastSteps && time < least) {
        best.slices = slices, best.share = share, least = time;
      }
    }
    return best;
  }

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
struct Bands {
  unsigned rows, columns, height, snake;

  struct Tile {
    int row, column;
  };

  static Bands of(int rows, int columns, int about) {
    const int bands = rows < about ? 1 : (rows + about / 2) / about;
    return {unsigned(rows), unsigned(columns), unsigned(ceil_div(rows, bands))};
  }

  SAMEBITS_INLINE Tile operator[](unsigned tile) const {
    const unsigned top = tile / (height * columns) * height, within = tile - top * columns;
    const unsigned tall = rows - top < height ? rows - top : height;
    const unsigned column = within / tall;
    return {int(top + within % tall), int(snake & tile / (height * columns) ? columns - 1 - column : column)};
  }
};

}  // namespace samebits
