// The copy on the CPU, a strip of rows at a time, so that both sides stay in the cache.
#include <algorithm>

#include "transpose.h"

namespace samebits::cpu {

void transpose(const Transposition& job) {
  dispatch(job.dtype, [&](auto element) {
    using T = decltype(element);
    for (int64_t sample = 0; sample < job.batch; ++sample) {
      for (int64_t first = 0; first < job.rows; first += kTile) {
        for (int64_t column = 0; column < job.columns; ++column) {
          for (int64_t row = first; row < std::min(first + kTile, job.rows); ++row) {
            *job.target<T>(sample, row, column) = *job.source<T>(sample, row, column);
          }
        }
      }
    }
  });
}

}  // namespace samebits::cpu
