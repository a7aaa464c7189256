"""torch's attention, with right gradients from cuDNN.

torch keeps cuDNN's plan for a backward by the shapes and strides of q, k and v. But the plan also
holds the strides of the first incoming gradient, and misreads a later one that has others. So here
the gradient always has one layout, and v has strides that no other code's does, which gives these
calls plans of their own.
"""

from typing import Any

import torch
from torch import Tensor

from ._choice import Call, why_not_plain
from ._ops import add_op_namespace_prefix
from ._sdpa import CUDNN, HIDDEN, attention_choice, sdpa, usual_backend
from ._torch import in_forward_mode

_GAP = 61 * 64  # Elements between samples. It keeps them aligned, and is no model's row.


def stock_attention(call: Call, dropout_p: float = 0.0) -> Tensor:
    """Runs torch's forward, which brings torch's backward."""
    q, k, v, _, seen, scale, is_causal, enable_gqa = call
    mask = call.mask if seen is None else whole_mask(call)
    arguments = mask, dropout_p, is_causal
    options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
    if not (torch.is_grad_enabled() and _gets_cudnn_backward(q, k, v, *arguments, **options)):
        return sdpa(q, k, v, *arguments, **options)
    return with_own_plan(q, k, v, *arguments, **options)


def whole_mask(call: Call) -> Tensor | None:
    """Builds the mask that `seen` stands for."""
    mask, seen = call.mask, call.seen
    return mask if mask is None or seen is None else mask & seen[:, None, :, None]


def with_own_plan(q: Tensor, k: Tensor, v: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Runs torch's forward on a spaced copy of v, and spaces the gradient likewise."""
    if torch.compiler.is_compiling():  # A graph has no hooks, and a compiler would drop the gaps.
        out: Tensor = _copy(sdpa(q, k, _copy(v, True), *arguments, **options), False)
        return out
    out = sdpa(q, k, _spaced(v), *arguments, **options)
    if out.grad_fn is not None:
        out.grad_fn.register_prehook(_space_first)
        out.grad_fn.register_hook(_drop_unwritten)
    return out


def _gets_cudnn_backward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *arguments: Any, **options: Any
) -> bool:
    if not (q.is_cuda and (q.requires_grad or k.requires_grad or v.requires_grad)):
        return False
    if why_not_plain(q, k, v, mask) or in_forward_mode() or v.dim() != 4 or v.numel() == 0:
        return False
    if torch.compiler.is_compiling():
        return v.dtype in HIDDEN and v.shape[3] % 8 == 0 and usual_backend(q, k, v, mask) == CUDNN
    return attention_choice(q, k, v, mask, *arguments, **options) == CUDNN


def _empty_spaced(x: Tensor) -> Tensor:
    _, heads, rows, size = x.shape
    return x.new_empty_strided(x.shape, (rows * heads * size + _GAP, size, heads * size, 1))


def _spaced(x: Tensor) -> Tensor:
    return _empty_spaced(x).copy_(x)


def _space_first(grads: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return None if grads[0] is None else (_spaced(grads[0]), *grads[1:])


def _drop_unwritten(grads: tuple[Any, ...], incoming: tuple[Any, ...]) -> tuple[None, ...] | None:
    """Gives None for no incoming gradient, where cuDNN's backward returns unwritten memory."""
    return (None,) * len(grads) if incoming[0] is None else None


@torch.library.custom_op(add_op_namespace_prefix("copy"), mutates_args=())
def _copy(x: Tensor, spaced: bool) -> Tensor:
    """Copies x. Either the copy is spaced, or its gradient will be."""
    return _spaced(x) if spaced else x.clone()


def _save(ctx: Any, inputs: tuple[Tensor, bool], output: Tensor) -> None:
    ctx.spaced = inputs[1]
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, None]:
    return grad if grad is None or ctx.spaced else _copy(grad, True), None


def register() -> None:
    _copy.register_fake(lambda x, spaced: _empty_spaced(x) if spaced else torch.empty_like(x))
    _copy.register_autograd(_gradient, setup_context=_save)
