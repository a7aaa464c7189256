"""Finds out how the installed torch's GroupNorm rounds, once for each GPU and dtype."""

import torch

from ._once import IN_CAPTURE, Once, normal_source, same_bytes
from ._op import NORM, norm_formula

# A group for one warp, and one for a block whose threads get unequal shares.
_SHAPES = ((3, 32, 6, 10), (2, 64, 50, 52))


def _compare(device: torch.device, dtype: torch.dtype) -> bool | str:
    normal = normal_source(device, dtype)
    choices = {False, True}
    for shape in _SHAPES:
        for layout in (torch.contiguous_format, torch.channels_last):
            x = (normal(*shape) + 1).contiguous(memory_format=layout)
            arguments = x, normal(shape[1]), normal(shape[1]), 8, 1e-6, False, False
            expected = norm_formula(*arguments)
            found = {each: NORM(*arguments, each) for each in choices if expected.is_contiguous()}
            choices = {each for each, out in found.items() if same_bytes(out, expected)}
    return min(choices) if choices else "this torch's GroupNorm has other bytes than the kernel"


_trials = Once(_compare)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def rounds_moments(device: torch.device, dtype: torch.dtype) -> bool | str:
    """Tells whether torch keeps the mean and rstd in `dtype`, or else why the kernel cannot run."""
    if device.type != "cuda" or dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return False
    outcome = _trials(device, dtype)
    return IN_CAPTURE if outcome is None else outcome
