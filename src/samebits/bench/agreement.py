"""How far a timed call's results are from eager's."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..formats.results import EAGER, Agreement
from ..verify.compare import compare

_SLICE = 2**24  # Elements widened to float64 at a time.


def agreement(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], tolerance: float
) -> tuple[Agreement, float]:
    """Returns the largest difference too."""
    differ = numel = 0
    within, distances = True, {}
    for name, result in actual.items():
        found = compare(result, expected[name])
        differ, numel = differ + found.differ, numel + found.numel
        absolute = squared = 0.0
        slices = (tensor.flatten().split(_SLICE) for tensor in (result, expected[name]))
        for ours, theirs in () if found.equal else zip(*slices, strict=True):
            ours, theirs = ours.double(), theirs.double()
            within &= torch.allclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            error = (ours - theirs).nan_to_num(0, 0, 0)
            absolute, squared = absolute + float(error.abs().sum()), squared + float(error @ error)
        label = name.removesuffix("_out").replace(".", "_")
        distances[f"absmax_{label}"] = found.max_abs
        distances[f"mae_{label}"] = absolute / max(found.numel, 1)
        distances[f"mse_{label}"] = squared / max(found.numel, 1)
    summary = {"ok": within, "rtol": tolerance, "atol": tolerance, "ref": EAGER}
    counts = {"differ": differ, "numel": numel}
    largest = max(value for key, value in distances.items() if key.startswith("absmax_"))
    return Agreement.model_validate(summary | counts | distances), largest


def unlike_bytes(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> tuple[int, int]:
    """Returns how many differ, and how many there are."""
    raw = [
        [tensors[name].flatten().contiguous().view(torch.uint8) for tensors in (actual, expected)]
        for name in actual
    ]
    found = [compare(ours, theirs) for ours, theirs in raw]
    return sum(each.differ for each in found), sum(each.numel for each in found)
