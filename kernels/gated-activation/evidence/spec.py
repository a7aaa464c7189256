"""What gated-activation is equal to, and the cases that show it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, bounded_gradients, refusals_of


def eager(x: Tensor, activation: str, value: Tensor | None = None, prefix: Any = None) -> Tensor:
    activated = silu(x) if activation == "silu" else gelu(x, approximate="tanh")
    product = activated if value is None else activated * value
    return product if prefix is None else torch.cat([prefix, product], -1)


def sizes(grad: Tensor, x: Tensor, value: Any = None, **_: object) -> dict[str, Tensor]:
    """Bounds the gradients' terms. Neither activation's slope has one larger than this cubic."""
    grad, slope = grad[..., -x.shape[2] :], 1 + 2 * x.abs() + x.abs() ** 3 / 4
    return {"x": grad * slope * (1 if value is None else value.abs()), "value": grad * x.abs()}


def rounded_once(x: Tensor, value: Tensor, activation: str) -> Tensor:
    return eager(x.float(), activation, value).to(x.dtype)


def by_sigmoid(x: Tensor, value: Tensor, activation: str) -> Tensor:
    return x * x.sigmoid() * value


def exact_gelu(x: Tensor, prefix: Tensor, activation: str) -> Tensor:
    return torch.cat([prefix, gelu(x)], -1)


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: Any = BF16,
    *,
    activation: str = "silu",
    gated: bool = True,
    prefix: int = 0,
    **marks: Any,
) -> Case:
    """Makes a case whose x and value are halves of one projection."""

    def make(draw: Draw) -> Arguments:
        projected = draw.normal(*shape[:2], (1 + gated) * shape[2], dtype=dtype, scale=3)
        found: Arguments = dict(zip(("x", "value"), projected.chunk(1 + gated, -1), strict=False))
        if prefix:
            found["prefix"] = draw.normal(*shape[:2], prefix, dtype=dtype)
        return found | {"activation": activation}

    return Case(name, dtype, make, **marks)


def every_value(dtype: torch.dtype, activation: str) -> Case:
    def make(draw: Draw) -> Arguments:
        x = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 256, 256).to(draw.device)
        return {"x": x, "value": draw.normal(*x.shape, dtype=dtype), "activation": activation}

    return Case(f"{activation} of every {dtype}", dtype, make, differentiable=False)


def function(
    name: str, factors: list[str], copied: list[str], cases: list[Case], **more: Any
) -> Function:
    tensors = ["out", *(f"{each}.grad" for each in (*factors, *copied))]
    return Function(
        name=name,
        export="gated_activation",
        reference=eager,
        reference_name="torch's silu or gelu, an eager product and torch.cat",
        outputs=["out"],
        differentiable=[*factors, *copied],
        batch_axes=dict.fromkeys(["x", "value", "prefix", *tensors], 1),
        cases=cases,
        claims=[
            Claim("bitwise", ["out", *(f"{each}.grad" for each in copied)]),
            # On the CPU, torch's last bits depend on where a thread's stretch ends.
            Claim("batch-invariant", tensors, devices=["cuda"]),
            Claim("repeatable", tensors, devices=["cuda"]),
            *bounded_gradients(factors, eager, sizes),
        ],
        **more,
    )


joined = partial(case, activation="gelu_tanh", gated=False)
refusal = refusals_of(case("", (2, 5, 16), prefix=8))

GATED_ACTIVATION = function(
    "gated_activation",
    ["x", "value"],
    [],
    [
        case("bf16", (3, 21, 64), probe=True),
        case("fp32", (3, 21, 320), FP32),
        case("fp16, GELU", (2, 9, 264), FP16, activation="gelu_tanh"),
        case("after a prefix", (2, 9, 264), prefix=24),
        *(every_value(dtype, each) for dtype in (BF16, FP16) for each in ("silu", "gelu_tanh")),
        case("tall", (1, 70001, 8), edges=["past 65,535 rows"]),
        case("no rows", (2, 0, 8), edges=["empty"]),
        case("Wan 14B's width", (1, 32760, 13824), full=True),
        case("Flux.2", (1, 4608, 18432), prefix=6144, full=True),
        case(
            "2^31 elements",
            (1, 155400, 13824),
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("a product with the sigmoid", by_sigmoid, "fp32", "bitwise", "out"),
        Control("eager's gradient", eager, "bf16", "bounded", "x.grad"),
    ],
    refusals=[
        refusal("a float32 value", "value has dtype", value=Tensor.float),
        refusal("a shorter prefix", "prefix has shape (2, 4, 8)", prefix=lambda t: t[:, 1:]),
        refusal("an odd prefix", "prefix has 7 columns", prefix=lambda t: t[..., 1:]),
        refusal("an unknown activation", "choose from silu", activation="relu"),
    ],
)

WITH_PREFIX = function(
    "with_prefix",
    ["x"],
    ["prefix"],
    [
        joined("bf16", (3, 21, 64), prefix=24, probe=True),
        joined("fp32", (3, 21, 1024), FP32, prefix=264),
        joined("Flux.1", (1, 4608, 12288), prefix=3072, full=True),
    ],
    controls=[Control("the GELU of erf", exact_gelu, "fp32", "bitwise", "out")],
)

SPEC = Spec([GATED_ACTIVATION, WITH_PREFIX])
