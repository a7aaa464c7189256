// The bias table of a policy. The rest of the CPU path is plain torch, in _cpu.py.
#include "temporal.h"

namespace samebits::cpu {

void fill_table(const Curve& curve, const double* times, int frames, float* table) {
  for (int u = 0; u <= frames; ++u) {
    for (int v = 0; v <= frames; ++v) {
      *table++ = u < frames && v < frames ? curve.bias(times[u], times[v]) : 0;
    }
  }
}

}  // namespace samebits::cpu
