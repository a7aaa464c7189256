"""Tensors compared by their bytes: +0 is not -0, and any NaN matches any NaN."""

import hashlib
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ..formats.record import Accuracy, Comparison
from ..spec import Exact
from .outcome import Failure, during

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SLICE = 2**24  # Elements examined at a time, which bounds the memory that a comparison takes.


def compare(actual: Tensor, expected: Tensor) -> Comparison:
    _require_like(actual, expected.shape, expected.dtype)
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    differ, max_abs, max_ulp, first = 0, 0.0, 0, None
    for start in range(0, ours.numel(), _SLICE):
        b = theirs[start : start + _SLICE]
        a = ours[start : start + _SLICE].to(b.device)
        if torch.equal(_bits(a), _bits(b)):
            continue
        differs = (_bits(a) != _bits(b)) & ~(a.isnan() & b.isnan())
        differ += int(differs.sum())
        if first is None and differ:
            first = _unravel(start + int(differs.byte().argmax()), actual.shape)
        finite = a.isfinite() & b.isfinite()
        a, b = a.where(finite, 0), b.where(finite, 0)
        max_abs = max(max_abs, float((a.double() - b.double()).abs().max()))
        max_ulp = max(max_ulp, int((_rank(a) - _rank(b)).abs().max()))
    return Comparison(
        equal=differ == 0,
        differ=differ,
        numel=ours.numel(),
        max_abs=max_abs,
        max_ulp=max_ulp,
        first_index=first,
    )


def difference(comparison: Comparison) -> str:
    return (
        f"{comparison.differ} of {comparison.numel} elements differ, first at "
        f"{comparison.first_index} (by up to {comparison.max_ulp} ULP, {comparison.max_abs:.3g})"
    )


def require_same(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], names: Iterable[str]
) -> None:
    for name in names:
        with during(name):
            comparison = compare(actual[name], expected[name])
            if comparison.first_index is not None:
                at = tuple(comparison.first_index)
                values = f"{actual[name][at].item()!r} there, not {expected[name][at].item()!r}"
                raise Failure(f"{difference(comparison)}; {values}")


def accuracy(actual: Tensor, exact: Exact) -> Accuracy:
    """Measures the error.

    The correctly rounded value is within any bound, also where it is infinite or NaN.
    """
    actual = exact.part(actual) if exact.part else actual
    _require_like(actual, exact.value.shape, actual.dtype)
    best = round_once(exact.value, actual.dtype)
    is_best = (_bits(actual) == _bits(best)) | (actual.isnan() & best.isnan())
    if exact.any_non_finite:
        is_best |= ~(actual.isfinite() | best.isfinite())
    error = (actual.double() - exact.value).abs()
    outside = ~(is_best | (error.isfinite() & (error <= exact.limit)))
    count, numel = int(outside.sum()), actual.numel()
    norm = float(error.nan_to_num(0, 0).norm())
    # Below the smallest normal, a dtype's precision is no longer relative.
    smallest = torch.finfo(actual.dtype).tiny if actual.is_floating_point() else 0
    size = float(exact.value.abs().nan_to_num(0, 0).clamp(min=smallest).norm())
    return Accuracy(
        outside_bound=count,
        correctly_rounded=int(is_best.sum()) / numel if numel else 1.0,
        max_abs=float(error.nan_to_num(0, 0).max()) if numel else 0.0,
        rms=norm / max(numel, 1) ** 0.5,
        relative=norm / size if size else None,
        first_index=_unravel(int(outside.byte().argmax()), actual.shape) if count else None,
    )


def round_once(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds float64 once. torch would round twice, through float32; rounding to odd cures that."""
    if dtype.itemsize >= 4 or not dtype.is_floating_point:
        return value.to(dtype)
    near = value.float()
    inexact = (near.double() != value) & near.isfinite()
    towards_zero = _bits(near) - (near.double().abs() > value.abs()).int()
    return (towards_zero | 1).view(torch.float32).where(inexact, near).to(dtype)


def fingerprint(values: Mapping[str, object]) -> str:
    """Returns the SHA-256 of names, dtypes, shapes and bytes, with every NaN made the same."""
    digest = hashlib.sha256()
    for name, value in sorted(values.items()):
        if isinstance(value, Tensor):
            digest.update(f"{name}:{value.dtype}:{list(value.shape)}:".encode())
            tensor = value.detach().contiguous()
            digest.update(_bits(tensor).masked_fill(tensor.isnan(), -1).cpu().numpy().tobytes())
        else:
            digest.update(f"{name}:{value!r}:".encode())
    return digest.hexdigest()


def _require_like(actual: Tensor, shape: torch.Size, dtype: torch.dtype) -> None:
    if (actual.shape, actual.dtype) != (shape, dtype):
        raise Failure(f"is {actual.dtype} {list(actual.shape)}; expected {dtype} {list(shape)}")


def _bits(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.element_size()])


def _rank(tensor: Tensor) -> Tensor:
    """Numbers the values in order, so that neighbours are 1 apart. Both zeros are 0."""
    bits = _bits(tensor)
    if not tensor.is_floating_point():
        return bits.long()
    magnitude = (bits & torch.iinfo(bits.dtype).max).long()
    return magnitude.where(bits >= 0, -magnitude)


def _unravel(flat: int, shape: torch.Size) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, at = divmod(flat, size)
        index.append(at)
    return index[::-1]
