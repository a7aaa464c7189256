"""Saves the memory of a feed-forward's activation in training, for the time of one more GELU.

A Linear keeps its input for its weight's gradient. Where that is a GELU's result, the GELU has kept
what it was made from. So the Linear's copy is freed, and made again in the backward, with the same
bytes. This reads autograd's graph and replaces no module, so any other feed-forward is left alone.
"""

from typing import Any

import torch
from torch import Tensor

from .._family.torch_private import gelu_of, in_functorch_transform, replace_saved, saved

_ENDS_OF_A_LINEAR = ("ViewBackward0", "UnsafeViewBackward0")  # The second is from torch 2.15 on.


def recomputing_gelu(out: Tensor) -> Tensor:
    """`out` is what a feed-forward has returned."""
    if torch.compiler.is_compiling() or out.grad_fn is None:
        return out
    product = _behind(out.grad_fn, _ENDS_OF_A_LINEAR, 0)
    node = _behind(_behind(product, ("AddmmBackward0",), 1), ("ViewBackward0",), 0)
    if node is None or node.name() != "GeluBackward0":
        return out
    if torch.jit.is_tracing() or in_functorch_transform():  # type: ignore[attr-defined]
        return out
    # A frozen weight needs nothing kept, and a checkpoint keeps nothing.
    source, activated = saved(node, "self"), saved(product, "mat1")
    if source is not None and activated is not None:
        gelu, shape = gelu_of(node), activated.shape
        replace_saved(product, "mat1", source.detach(), lambda x: gelu(x).view(shape))
    return out


def _behind(node: Any, names: tuple[str, ...], argument: int) -> Any:
    """The node that made one of its arguments, if it has one of these names."""
    return node.next_functions[argument][0] if node is not None and node.name() in names else None
