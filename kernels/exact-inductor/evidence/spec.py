"""Every operation on the allow-list, in one graph for each dtype, beside eager."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec

SHAPE = 257, 257  # Every 16-bit value, in rows that end in a part of a vector.


def assigned(a: Tensor, b: Tensor) -> Tensor:
    out = a.clone()
    out[:, 1::2] = b[:, 1::2]
    out[3] = b[0]
    return out


def fed_forward(a: Tensor, b: Tensor) -> Tensor:
    """Uses each step's result again, where Inductor would keep it unrounded."""
    return ((a * b + a) / b - b * 0.3).half().float().bfloat16() * a


def convolved(a: Tensor, b: Tensor) -> Tensor:
    """Convolves with a bias, in both layouts. The sines keep its sums finite."""
    x, values = a.nan_to_num().sin()[:256].view(1, 16, 16, -1), b.nan_to_num().sin()
    weight, bias = values[:8, :144].reshape(8, 16, 3, 3), values[8, :8]
    layouts = x, x.contiguous(memory_format=torch.channels_last)
    return torch.cat([functional.conv2d(each, weight, bias).flatten() for each in layouts])


FORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: a - b,
    "product": lambda a, b: a * b,
    "quotient": lambda a, b: a / b,
    "with numbers": lambda a, b: torch.cat([a + 1, a - 0.375, 2 - a, a * 0.1, a * -3, a / 8]),
    "plus zero": lambda a, b: a + 0.0,
    "square": lambda a, b: a**2,
    "negation": lambda a, b: -a,
    "silu": lambda a, b: functional.silu(a),
    "sigmoid": lambda a, b: a.sigmoid(),
    "to bf16": lambda a, b: a.bfloat16(),
    "to fp16": lambda a, b: a.half(),
    "two dtypes": lambda a, b: a.float() * b.bfloat16() + b.half(),
    "broadcast": lambda a, b: a * (1 + b[:1]) + b[:, :1],
    "chain": fed_forward,
    "assigned": assigned,
    "convolved": convolved,
    "moved": lambda a, b: functional.pad(torch.stack([a.t(), b], -1), (1, 2)),
}


def eager(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    return tuple(form(a, b).clone() for form in FORMS.values())


def in_float32(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """Computes as plain Inductor does: with no rounding until the end."""
    pairs = zip(eager(a.float(), b.float()), eager(a, b), strict=True)
    return tuple(wide.to(own.dtype) for wide, own in pairs)


def through(compile_graph: Callable[..., Any]) -> Implementation:
    @cache
    def compiled(dtype: torch.dtype, device: torch.device) -> Any:
        inputs = [torch.empty(SHAPE, dtype=dtype, device=device) for _ in "ab"]
        return compile_graph(make_fx(lambda a, b: eager(a, b))(*inputs), inputs).call

    return lambda a, b: compiled(a.dtype, a.device)(a, b)


def case(name: str, dtype: torch.dtype, **marks: Any) -> Case:
    """Gives `a` every value of a 16-bit dtype, or else random bits, and half of `b` its size."""

    def make(draw: Draw) -> Arguments:
        bits = 8 * dtype.itemsize
        integer = getattr(torch, f"int{bits}")
        a = draw.integers(2**bits, *SHAPE)
        if bits == 16:
            a = (a[0, 0] + torch.arange(a.numel(), device=draw.device)).view(SHAPE)
        b = draw.integers(2**bits, *SHAPE)
        b[::2] = a[::2] ^ (b[::2] >> 5)
        return {"a": a.to(integer).view(dtype), "b": b.to(integer).view(dtype)}

    return Case(name, dtype, make, differentiable=False, **marks)


ONE_GRAPH = (
    "a graph is compiled for one layout, mode and device; the backend checks each at its first call"
)

FUNCTION = Function(
    name="allowed",
    export="compile_graph",
    through=through,
    reference=eager,
    reference_name="each operation in eager PyTorch",
    outputs=list(FORMS),
    differentiable=[],
    batch_axes={},
    cases=[
        case("bf16", torch.bfloat16, probe=True, edges=["odd width"]),
        case("fp16", torch.float16),
        case("fp32", torch.float32),
    ],
    claims=[Claim("bitwise", list(FORMS)), Claim("repeatable", list(FORMS))],
    controls=[Control("no rounding between steps", in_float32, "bf16", "bitwise", "chain")],
    exempt=dict.fromkeys(("layout", "size", "modes", "streams: mixed devices"), ONE_GRAPH),
)

SPEC = Spec([FUNCTION])
