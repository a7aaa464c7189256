// What CPU kernels have in common.
#pragma once

#include <cfenv>
#include <cstdint>

namespace samebits::cpu {

constexpr int64_t kGrain = 1 << 15;  // Elements that are worth a thread.

// While it lives, this thread rounds to nearest and keeps subnormals, as the GPU does. The mode is
// per thread, so otherwise torch.set_flush_denormal would make a result depend on who computed it.
struct DefaultFloatMode {
  std::fenv_t before;

  DefaultFloatMode() {
    std::fegetenv(&before);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&before); }
};

}  // namespace samebits::cpu
