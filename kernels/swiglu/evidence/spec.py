"""What swiglu is equal to, and the cases that show it."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, refusals_of

WIDTH = 14336
TENSORS = ["out", "x.grad"]


def diffusers_swiglu(x: Tensor, *, gate_first: bool = False) -> Tensor:
    from diffusers.models.activations import SwiGLU

    silu = torch.nn.functional.silu
    if gate_first:  # diffusers has no module that packs them this way.
        gate, value = x.chunk(2, dim=-1)
        return silu(gate) * value
    forward: Any = SwiGLU.forward
    out: Tensor = forward(SimpleNamespace(proj=lambda x: x, activation=silu), x)
    return out


def rounded_once(x: Tensor) -> Tensor:
    return diffusers_swiglu(x.float()).to(x.dtype)


def by_sigmoid(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, dim=-1)
    return value * (gate * gate.sigmoid())


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype = BF16,
    *,
    gate_first: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case whose result has `shape`."""

    def make(draw: Draw) -> Arguments:
        x = draw.normal(*shape[:2], 2 * shape[2], dtype=dtype, scale=3)
        return {"x": x} | ({"gate_first": True} if gate_first else {})

    return Case(name, dtype, make, **marks)


def every_value(name: str, dtype: torch.dtype) -> Case:
    def make(draw: Draw) -> Arguments:
        gate = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 256, 256).to(draw.device)
        return {"x": torch.cat([draw.normal(*gate.shape, dtype=dtype), gate], dim=-1)}

    return Case(name, dtype, make)


refusal = refusals_of(case("", (2, 5, 8)))


SWIGLU = Function(
    name="swiglu",
    reference=diffusers_swiglu,
    reference_name="diffusers' SwiGLU.forward, after its projection",
    outputs=["out"],
    differentiable=["x"],
    batch_axes=dict.fromkeys(["x", *TENSORS], 1),
    cases=[
        case("bf16", (3, 21, 72), probe=True),
        case("fp32", (3, 21, 52), FP32, probe=True),
        case("gate first", (2, 9, 264), FP16, gate_first=True, probe=True),
        every_value("every bf16 gate", BF16),
        every_value("every fp16 gate", FP16),
        case("odd", (2, 9, 13), edges=["odd width"]),
        case("tall", (1, 70001, 4), FP32, edges=["past 65,535 rows"]),
        case("no rows", (2, 0, 8), edges=["empty"]),
        case("no columns", (2, 3, 0), edges=["empty"]),
        case("fp32 4097", (1, 4097, WIDTH), FP32, full=True),
        case("32768", (1, 32768, WIDTH), full=True),
        case("74899", (1, 74899, WIDTH), full=True, edges=["past 2^31 elements"]),
    ],
    claims=[
        Claim("bitwise", TENSORS),
        # The CPU's silu is torch's, whose last bits depend on where a thread's stretch ends.
        Claim("batch-invariant", TENSORS, devices=["cuda"]),
        Claim("repeatable", TENSORS, devices=["cuda"]),
    ],
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("a product with the sigmoid", by_sigmoid, "fp32", "bitwise", "out"),
        Control("a single rounding of the gradient", rounded_once, "bf16", "bitwise", "x.grad"),
    ],
    refusals=[
        refusal("an odd number of columns", "15 columns", x=lambda t: t[..., 1:]),
        refusal("float64", "x has dtype", x=Tensor.double),
    ],
)

SPEC = Spec([SWIGLU], libraries=["diffusers"], modules=["diffusers.models.activations"])
