"""Runs a library's own attention code, with our op wherever that code calls torch's SDPA.

So the library prepares the masks, heads and scale itself, in each of its releases.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..contract.guards import why_not_under_modes
from ..contract.interface import SDPA
from ..loading import get_kernel
from ..support.torch_private import STOCK_ATTENTION, has_function_mode

_ops: dict[str, ModuleType] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def load() -> None:
    """Loads the op, once. A compiler runs this while it traces, and leaves it out of its graph."""
    if SDPA.op not in _ops:
        _ops[SDPA.op] = get_kernel(SDPA.op)


def with_our_attention(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of a library's that attends through torch's SDPA."""
    # A mode may give that call a meaning of its own, as ring attention and `patch`'s options do.
    if has_function_mode() or why_not_under_modes():
        return function(*args, **kwargs)
    load()
    with _ToOurOp():
        return function(*args, **kwargs)


class _ToOurOp(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_attend if func is STOCK_ATTENTION else func)(*args, **(kwargs or {}))


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = query, key, value, attn_mask
    options: dict[str, Any] = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
    if dropout_p:
        return STOCK_ATTENTION(*tensors, dropout_p, **options)
    return _ops[SDPA.op].attention(*tensors, **options)
