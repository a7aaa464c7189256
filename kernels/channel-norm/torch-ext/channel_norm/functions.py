"""The public function."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from ._checks import unknown_option
from ._formula import Padding, copied, normalized, surrounded
from ._maps import ALIGNMENT, aligned, channels_last, summed, with_strides
from ._ops import add_op_namespace_prefix, ops
from ._order import NORMS, launch, order_for
from ._torch import first_default, forward_mode_level, in_functorch_transform, is_stand_in

_OP = "channel_norm"
_MOST_BYTES_OF_PIXEL: int = first_default(ops.most_bytes_of_pixel.default)
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def channel_norm(
    x: Tensor,
    norm: str | None,
    weight: Tensor | None = None,
    eps: float = 1e-12,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_bias: Tensor | None = None,
    strides: Sequence[int] | None = None,
    activation: str | None = None,
    before: Tensor | None = None,
    upsample: bool = False,
    padding: Sequence[int] = (),
    return_sum: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Returns `activation(norm((x + bias) + (residual + residual_bias)))`, with its channels last.

    Args:
        x: (N, C, T, H, W) in bfloat16, float16 or float32. `residual` is like it.
        norm: "l2" for `F.normalize(x.float()).to(x.dtype) * C**0.5 * weight + 0.0`, "rms" for
            `x / sqrt(mean(x**2) + eps)`, or None.
        weight: (C,), as the biases are. Only "l2" has one.
        strides: The result has the bytes of torch's norm of a dense sum with these strides. By
            default they are the contiguous ones.
        activation: "silu" or None. It needs a norm.
        before: Frames that are put in front of the result as they are.
        upsample: Repeat each pixel two by two times.
        padding: The fields of a `Padding`.
        return_sum: Return the sum too, with its channels last.
    """
    vectors = {"weight": weight, "bias": bias, "residual_bias": residual_bias}
    around = Padding(*padding)  # type: ignore[arg-type]
    _check_options(norm, weight, activation, around)
    _check_tensors(x, vectors, residual, before)
    tensors = x, bias, residual, residual_bias, weight, before
    is_opaque = torch.compiler.is_compiling() and not _needs_gradient(tensors)
    options = (
        norm,
        eps,
        strides,
        activation is not None,
        upsample,
        [int(n) for n in around],
        return_sum,
    )
    run: Callable[..., list[Tensor]] = _OPAQUE if is_opaque else _run
    out, *total = run(*tensors, *options)
    return (out, total[0]) if return_sum else out


def _run(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    residual_bias: Tensor | None,
    weight: Tensor | None,
    before: Tensor | None,
    norm: str | None,
    eps: float,
    strides: Sequence[int] | None,
    silu: bool,
    upsample: bool,
    padding: Sequence[int],
    return_sum: bool,
) -> list[Tensor]:
    tensors = x, bias, residual, residual_bias, weight, before
    front, back, margin, reflect = padding
    around = Padding(front, back, margin, bool(reflect))
    is_traced = torch.compiler.is_compiling() or in_functorch_transform() or is_stand_in(x)
    dense = None if is_traced else _dense(x, strides)
    if dense and _is_for_kernel(x, tensors) and (order := order_for(norm, x, dense)):
        ready = tuple(
            None if each is None else aligned(each) if each.dim() == 1 else channels_last(each)
            for each in tensors
        )
        return launch(ready, norm, order, eps, silu, around, upsample, return_sum)
    out = whole = summed(x, bias, residual, residual_bias)
    if norm:
        out = normalized(
            _laid_out(whole, dense) if dense else whole.contiguous(), norm, weight, eps
        )
    out = surrounded(functional.silu(out) if silu else out, before, around, upsample)
    return [out, copied(whole)] if return_sum else [out]


# A compiler would fuse torch's ops, and change their bytes.
_OPAQUE = torch.library.custom_op(
    add_op_namespace_prefix("channel_norm_whole"), _run, mutates_args=()
)
_OPAQUE.register_fake(_run)


def _laid_out(x: Tensor, strides: Sequence[int]) -> Tensor:
    """Returns it where a new tensor would lie too, since torch's sums follow the address."""
    return with_strides(x.clone() if x.storage_offset() else x, strides)


def _needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def _is_for_kernel(x: Tensor, tensors: Sequence[Tensor | None]) -> bool:
    if not x.is_cuda or _needs_gradient(tensors) or torch.is_autocast_enabled() or not x.numel():
        return False
    size = x.shape[1] * x.element_size()
    return forward_mode_level() < 0 and size % ALIGNMENT == 0 and size <= _MOST_BYTES_OF_PIXEL


def _dense(x: Tensor, strides: Sequence[int] | None) -> tuple[int, ...]:
    if strides is None:
        return tuple(prod(x.shape[axis + 1 :]) for axis in range(x.dim()))
    axes = sorted((step, size) for step, size in zip(strides, x.shape, strict=False) if size > 1)
    is_dense = all(step == prod(size for _, size in axes[:i]) for i, (step, _) in enumerate(axes))
    if len(strides) != x.dim() or not is_dense:
        raise ValueError(
            f"{_OP}: strides is {tuple(strides)}; expected those of a dense {tuple(x.shape)}"
        )
    return tuple(strides)


def _check_options(
    norm: str | None, weight: Tensor | None, activation: str | None, padding: Padding
) -> None:
    if norm not in NORMS:
        raise unknown_option(_OP, "norm", str(norm), [str(each) for each in NORMS])
    if activation not in (None, "silu"):
        raise unknown_option(_OP, "activation", str(activation), ("silu", "None"))
    if (weight is not None) != (norm == "l2"):
        raise ValueError(f"{_OP}: norm is {norm!r}; 'l2' needs a weight, and no other takes one")
    if activation and not norm:
        raise ValueError(f"{_OP}: an activation needs a norm")
    if min(padding) < 0:
        raise ValueError(f"{_OP}: padding is {tuple(padding)}; expected no negative size")


def _check_tensors(
    x: Tensor, vectors: dict[str, Tensor | None], residual: Tensor | None, before: Tensor | None
) -> None:
    if x.dim() != 5:
        raise ValueError(f"{_OP}: x has shape {tuple(x.shape)}; expected (N, C, T, H, W)")
    if x.dtype not in _DTYPES:
        raise ValueError(f"{_OP}: x has dtype {x.dtype}; expected bfloat16, float16 or float32")
    if residual is None and vectors["residual_bias"] is not None:
        raise ValueError(f"{_OP}: residual_bias needs a residual")
    earlier = () if before is None else (*x.shape[:2], *before.shape[2:3], *x.shape[3:])
    others = [(name, each, tuple(x.shape[1:2])) for name, each in vectors.items()]
    for name, each, shape in (
        *others,
        ("residual", residual, tuple(x.shape)),
        ("before", before, earlier),
    ):
        if each is None:
            continue
        if each.shape != shape:
            raise ValueError(f"{_OP}: {name} has shape {tuple(each.shape)}; expected {shape}")
        if each.dtype != x.dtype:
            raise ValueError(f"{_OP}: {name} has dtype {each.dtype}; expected {x.dtype}, like x")
        if each.device != x.device:
            raise ValueError(f"{_OP}: {name} is on {each.device}; expected {x.device}, like x")
