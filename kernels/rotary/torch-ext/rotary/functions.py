"""The public functions. Their tensors are checked in the binding."""

from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._call import call, is_traced
from ._ops import ops

Rounding = Literal["eager", "once"]


def rotate_qk(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    conj: bool = False,
    interleaved: bool = False,
    rounding: Rounding = "eager",
) -> tuple[Tensor, Tensor]:
    """Returns new q and k, with each pair (x1, x2) made (x1 cos - x2 sin, x1 sin + x2 cos).

    Args:
        q: (..., D). Its first 2P channels are rotated, and the others pass through.
        k: Like q. The number of heads may differ.
        cos: (..., P), a column for each pair. The leading axes broadcast to q's and to k's.
        sin: Like cos.
        conj: Rotate the other way.
        interleaved: Pair channels 2i and 2i + 1, instead of i and i + P.
        rounding: "eager" rounds each product, as PyTorch does; "once" only their sum.
    """
    return _rotate(q, k, cos, sin, conj, interleaved, False, rounding)


def apply_rotary_transformers(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    unsqueeze_dim: int = 1,
    *,
    rounding: Rounding = "eager",
) -> tuple[Tensor, Tensor]:
    """Returns what transformers' `apply_rotary_pos_emb` does.

    The tables have a column for each rotated channel, and gain an axis for the heads at
    `unsqueeze_dim`. If they are narrower than the head, the other channels pass through.
    """
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return _rotate(q, k, cos, sin, False, False, True, rounding)


def apply_rotary(
    x1: Tensor,
    x2: Tensor,
    cos: Tensor,
    sin: Tensor,
    out1: Tensor,
    out2: Tensor,
    conj: bool,
    *,
    rounding: Rounding = "eager",
) -> None:
    """Writes `x1 * cos - x2 * sin` to out1 and `x1 * sin + x2 * cos` to out2.

    The inputs broadcast to the outputs, which may be the inputs. `conj` flips the sign of sin.
    """
    tensors = (x1, x2, cos, sin, out1, out2)
    if x1.dtype is cos.dtype is out1.dtype and not (
        is_traced(tensors) or forward_ad._current_level >= 0
    ):
        call(ops.rotate_into.default, tensors, conj, _rounds_once(rounding))
        torch.autograd.graph.increment_version((out1, out2))
        return

    # Autograd, compilers and a change of dtype all understand a pure op followed by copy_.
    if x2.dtype != x1.dtype or out2.shape != out1.shape:
        raise ValueError(
            f"apply_rotary: x1 and x2 are {x1.dtype} and {x2.dtype}, out1 and out2 are "
            f"{tuple(out1.shape)} and {tuple(out2.shape)}; expected each two alike"
        )
    shape = (1, *(out1.shape or (1,)))
    x = torch.stack([x1.expand(shape), x2.expand(shape)], dim=-2).flatten(-2)
    cos, sin = (t.expand(*t.shape[:-1], shape[-1]) for t in torch.broadcast_tensors(cos, sin))
    rotated, _ = _rotate(x, x[:0], cos, sin, conj, False, False, rounding)
    out1.copy_(rotated[0, ..., : shape[-1]].reshape(out1.shape))
    out2.copy_(rotated[0, ..., shape[-1] :].reshape(out2.shape))


def _rotate(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    conj: bool,
    interleaved: bool,
    wide: bool,
    rounding: Rounding,
) -> tuple[Tensor, Tensor]:
    if cos.dtype is not q.dtype and cos.is_floating_point() and q.is_floating_point():
        # The kernels take float32 tables beside a half type. Other mixtures are widened, exactly.
        dtype = torch.promote_types(q.dtype, cos.dtype)
        if sin.dtype is cos.dtype:
            cos, sin = cos.to(dtype), sin.to(dtype)
        if dtype is torch.float64 and k.dtype is q.dtype:
            q, k = q.double(), k.double()
    rotated: tuple[Tensor, Tensor] = call(
        ops.rotate.default, (q, k, cos, sin), conj, interleaved, wide, _rounds_once(rounding)
    )
    return rotated


def _rounds_once(rounding: Rounding) -> bool:
    if rounding not in ("eager", "once"):
        raise ValueError(f"rotary: rounding is {rounding!r}; expected 'eager' or 'once'")
    return rounding == "once"
