// The limits on the width of a row. Bindings check them and export them, and kernels are sized by
// them.
#pragma once

namespace samebits {

constexpr int kColumns =
    8;  // Packed widths, strides and addresses are multiples of so many elements.
constexpr int kGroup = 4;  // A lane of torch's CUDA norms takes so many columns at a time.

constexpr int kMaxWidth = 8192;  // Of a norm, whose block keeps a whole row in its registers.
// The kernels for rows up to this wide hold less of them in registers, and so run more threads.
constexpr int kUsualWidth = 6144;

}  // namespace samebits
