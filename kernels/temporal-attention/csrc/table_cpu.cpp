// The bias table of a policy. The rest of the CPU path is plain torch, in _cpu.py.
#include "temporal.h"

namespace samebits::cpu {

void fill_table(const Curve& curve, const Seconds& target, const Seconds& source, float* table) {
  for (size_t u = 0; u <= target.size(); ++u) {
    for (size_t v = 0; v <= source.size(); ++v) {
      *table++ = u < target.size() && v < source.size() ? curve.bias(target[u], source[v]) : 0;
    }
  }
}

}  // namespace samebits::cpu
