"""Decides whether our kernel serves some products, and launches it."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import Parameter

from ._lists import MULTIPLY, Kind, flatten
from ._once import IN_CAPTURE, is_capturing
from ._product import Product
from ._torch import any_requires_grad, forward_mode_level, in_functorch_transform, is_jit_tracing
from ._trial import agrees

_DTYPES = torch.bfloat16, torch.float16
_PLAIN = {Tensor, Parameter}
_SUBCLASS = "a tensor is sparse, nested or of a subclass"
_UNDER_GRAD = "autograd needs the results between the steps"
_LEAST_ROWS = 256


def attempt(products: Sequence[Product], even_if_slower: bool, dry: bool) -> list[Tensor] | str:
    """Returns the reason against our kernel, or else the results, which `dry` leaves unwritten."""
    if not products:
        return "there is no product"
    if reason := why_not_input(products[0].input, even_if_slower):
        return reason
    results, given = [], []
    for x, weight, _, _, columns, *_, out in products:
        if weight.layout != torch.strided:
            return _SUBCLASS
        if out is None:
            width = weight.shape[0] if columns is None else columns[1] - columns[0]
            out = x.new_empty((*x.shape[:-1], width))
        else:
            given.append(out)
        results.append(out)
    tensors, numbers, scalings, kinds = flatten(products)
    if not _PLAIN.issuperset(map(type, tensors + results)):
        return _SUBCLASS
    if torch.is_grad_enabled() and any_requires_grad(*tensors, *given):
        return _UNDER_GRAD

    arguments = tensors, results, numbers, scalings, even_if_slower
    if not all(map(agrees.outcomes.get, kinds)):
        if reason := MULTIPLY(*arguments, True):  # A trial needs tensors that fit.
            return reason
        del arguments, results, out  # The trial takes their room.
        return _why_not_alike(kinds) or attempt(products, even_if_slower, dry)
    if reason := MULTIPLY(*arguments, dry):
        return reason
    if given and not dry:
        torch.autograd.graph.increment_version(given)
    return results


def _why_not_alike(kinds: Sequence[Kind]) -> str | None:
    for kind in kinds:
        if (outcome := agrees(*kind)) is None:
            return IN_CAPTURE if is_capturing() else "there is no memory to compare with torch"
        if not outcome:
            return "cuBLAS sums otherwise at this shape"
    return None


def why_not_input(x: Tensor, even_if_slower: bool) -> str | None:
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
