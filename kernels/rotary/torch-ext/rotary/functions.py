"""The public functions. Their tensors are checked in the binding."""

from typing import Literal

import torch
from torch import Tensor

from ._call import call, is_traced
from ._ops import ops
from ._torch import in_forward_mode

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
    return rotate(q, k, cos, sin, conj=conj, interleaved=interleaved, rounding=rounding)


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
    is_partial = q.dim() > 0 and cos.shape[-1] < q.shape[-1]  # Eager's `cat` is then contiguous.
    q_out, k_out = rotate(q, k, cos, sin, wide=True, rounding=rounding, contiguous=is_partial)
    if is_partial:
        return q_out, k_out
    return _with_eager_strides(q_out, q, cos, sin), _with_eager_strides(k_out, k, cos, sin)


def llama(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotates a whole head with torch's ops, as most of transformers' models spell it."""
    half = x.shape[-1] // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin


def _with_eager_strides(out: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Asks torch for the layout, unless the strides of x alone decide it as the op assumes."""
    if (x.stride(-1) == 1 and 0 not in x.stride()) or x.numel() == 0:
        return out
    return llama(x.detach(), cos.detach(), sin.detach()).copy_(out)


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
    if x1.dtype is cos.dtype is out1.dtype and not (is_traced(tensors) or in_forward_mode()):
        call(ops.rotate_into.default, tensors, conj, _rounds_once(rounding))
        torch.autograd.graph.increment_version((out1, out2))
        return

    # Autograd, compilers and a change of dtype all understand a pure op followed by copy_.
    _require_assignable(x1=x1, x2=x2, cos=cos, sin=sin, out1=out1, out2=out2)
    *rows, pairs = out1.shape or (1,)
    x = x1.new_empty(1, *rows, 2 * pairs)
    x[..., :pairs], x[..., pairs:] = x1, x2
    cos, sin = (t.expand(*t.shape[:-1], pairs) for t in torch.broadcast_tensors(cos, sin))
    rotated, _ = rotate(x, x[:0], cos, sin, conj=conj, rounding=rounding)
    out1.copy_(rotated[0, ..., :pairs].reshape(out1.shape))
    out2.copy_(rotated[0, ..., pairs:].reshape(out2.shape))


def _require_assignable(**tensors: Tensor) -> None:
    """Raises for those of apply_rotary's arguments that the binding would refuse."""
    x1, out1 = tensors["x1"], tensors["out1"]
    if out1 is tensors["out2"]:
        raise ValueError("apply_rotary: out2 overlaps out1; expected memory of its own")
    partners = {"x2": "x1", "sin": "cos", "out2": "out1"}
    for name, tensor in tensors.items():
        partner = partners.get(name, name)
        sizes = zip(reversed(tensor.shape), reversed(out1.shape), strict=False)
        fits = tensor.dim() <= out1.dim() and all(size == 1 or size == full for size, full in sizes)
        if tensor.device != x1.device:
            problem = f"is on {tensor.device}; expected {x1.device}, like x1"
        elif not tensor.is_floating_point():
            problem = f"has dtype {tensor.dtype}; expected a floating-point one"
        elif tensor.dtype != tensors[partner].dtype:
            problem = f"has dtype {tensor.dtype}; expected {tensors[partner].dtype}, like {partner}"
        elif tensor.dim() == 0 and tensor.dtype != x1.dtype:  # Eager would not promote to it.
            problem = f"is a lone number of dtype {tensor.dtype}; expected {x1.dtype}, like x1"
        elif not fits or (name == "out2" and tensor.shape != out1.shape):
            problem = f"has shape {tuple(tensor.shape)}; expected it to fit {tuple(out1.shape)}"
        else:
            continue
        raise ValueError(f"apply_rotary: {name} {problem}")


def rotate(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    conj: bool = False,
    interleaved: bool = False,
    wide: bool = False,
    rounding: Rounding = "eager",
    contiguous: bool = False,
) -> tuple[Tensor, Tensor]:
    """Calls the op. `wide` tables have a column for each channel."""
    if cos.dtype is not q.dtype and cos.is_floating_point() and q.is_floating_point():
        # The kernels take float32 tables beside a half type. Other mixtures are widened, exactly.
        dtype = torch.promote_types(q.dtype, cos.dtype)
        if sin.dtype is cos.dtype:
            cos, sin = cos.to(dtype), sin.to(dtype)
        if dtype is torch.float64 and k.dtype is q.dtype:
            q, k = q.double(), k.double()
    style = conj, interleaved, wide, _rounds_once(rounding), contiguous
    rotated: tuple[Tensor, Tensor] = call(ops.rotate.default, (q, k, cos, sin), *style)
    return rotated


def _rounds_once(rounding: Rounding) -> bool:
    if rounding not in ("eager", "once"):
        raise ValueError(f"rotary: rounding is {rounding!r}; expected 'eager' or 'once'")
    return rounding == "once"
