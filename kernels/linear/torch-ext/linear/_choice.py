"""Decides whether our kernel serves some products, and launches it."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import Parameter

from ._lists import MULTIPLY, Kind, flatten
from ._once import IN_CAPTURE, is_capturing
from ._product import Product, check
from ._torch import any_requires_grad, forward_mode_level, in_functorch_transform, is_jit_tracing
from ._trial import agrees

_DTYPES = torch.bfloat16, torch.float16
_PLAIN = {Tensor, Parameter}
_SUBCLASS = "a tensor is sparse, nested or of a subclass"
_UNDER_GRAD = "autograd needs the results between the steps"
_LEAST_ROWS = 256


def launch(
    products: Sequence[Product], *, even_if_slower: bool = False, reasons: list[str] | None = None
) -> list[Tensor] | None:
    """Returns the results if our kernel serves all the products, and else does nothing.

    With `reasons` it is a dry run, which adds to that list what speaks against the kernel.
    """
    reason = why_not(products[0].input, even_if_slower) if products else "there is no product"
    results, given = [], []
    for x, weight, _, _, columns, *_, out in () if reason else products:
        if weight.layout != torch.strided or weight.dim() != 2:
            reason = "a weight is no dense matrix"
        elif out is None:
            width = weight.shape[0] if columns is None else max(columns[1] - columns[0], 0)
            results.append(x.new_empty((*x.shape[:-1], width)))
        else:
            results.append(out)
            given.append(out)
    if not reason:
        tensors, numbers, scalings, kinds = flatten(products)
        is_known = all(map(agrees.outcomes.get, kinds))
        if not _PLAIN.issuperset(map(type, tensors + results)):
            reason = _SUBCLASS
        elif torch.is_grad_enabled() and any_requires_grad(*tensors, *given):
            reason = _UNDER_GRAD
        else:
            is_dry = reasons is not None or not is_known  # A trial needs tensors that fit.
            reason = MULTIPLY(tensors, results, numbers, scalings, even_if_slower, is_dry)
        if not reason and not is_known:
            results.clear()  # The trial takes their room.
            if not (reason := _why_not_alike(kinds)):
                return launch(products, even_if_slower=even_if_slower, reasons=reasons)
    if reason:
        check(products)  # The kernel declines whatever this refuses.
        if reasons is not None:
            reasons.append(reason)
        return None
    if given and reasons is None:
        torch.autograd.graph.increment_version(given)
    return results


def _why_not_alike(kinds: Sequence[Kind]) -> str | None:
    for kind in kinds:
        if (outcome := agrees(*kind)) is None:
            return IN_CAPTURE if is_capturing() else "there is no memory to compare with torch"
        if not outcome:
            return "cuBLAS sums otherwise at this shape"
    return None


def why_not(x: Tensor, even_if_slower: bool = False) -> str | None:
    """Returns what shows at a glance that our kernel does not serve `x` as a first input."""
    if torch.compiler.is_compiling():
        return "a compiler is tracing the call"
    if type(x) not in _PLAIN or x.is_nested or x.layout != torch.strided:
        return _SUBCLASS
    if not x.is_cuda or not _is_hopper(x.get_device()):
        return "our kernel needs a Hopper GPU"
    if x.dtype not in _DTYPES:
        return "our kernel needs bfloat16 or float16"
    if not even_if_slower and x.shape[:-1].numel() < _LEAST_ROWS:
        return "torch is faster for so few rows"
    if x.requires_grad and torch.is_grad_enabled():
        return _UNDER_GRAD
    if torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") != x.dtype:
        return "autocast changes the dtype"
    if in_functorch_transform() or forward_mode_level() >= 0 or is_jit_tracing():
        return "a transform is recording the call"
    return None


@cache
def _is_hopper(index: int) -> bool:
    return torch.cuda.get_device_capability(index) == (9, 0)
