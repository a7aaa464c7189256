"""What convolution is equal to, and the cases that show it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32


def eager(input: Tensor, weight: Tensor, bias: Tensor | None = None, **others: Any) -> Tensor:
    return (functional.conv2d if weight.dim() == 4 else functional.conv3d)(
        input, weight, bias, **others
    )


def in_two_halves(input: Tensor, weight: Tensor, bias: Tensor, **others: Any) -> Tensor:
    (low, high), (first, second) = input.chunk(2, 1), weight.chunk(2, 1)
    return eager(low, first, bias, **others) + eager(high, second, **others)


def case(
    name: str,
    shape: tuple[int, ...],
    outputs: int,
    dtype: torch.dtype = BF16,
    *,
    padding: int | tuple[int, ...] = 1,
    stride: int = 1,
    **marks: Any,
) -> Case:
    """Makes a call with three taps along each axis, on maps whose channels are last."""

    def make(draw: Draw) -> Arguments:
        samples, channels, *sides = shape
        taps = (channels, *[3] * len(sides))
        return {
            "input": draw.normal(samples, *sides, channels, dtype=dtype).movedim(-1, 1),
            "weight": draw.normal(outputs, *taps, dtype=dtype, scale=(9 * channels) ** -0.5),
            "bias": draw.normal(outputs, dtype=dtype),
            "stride": stride,
            "padding": padding,
        }

    return Case(name, dtype, make, **marks)


def function(name: str, cases: list[Case]) -> Function:
    return Function(
        name,
        eager,
        f"torch's {name}",
        ["out"],
        [],
        {},
        claims=[Claim("bitwise", ["out"])],
        cases=cases,
        controls=[Control("two sums", in_two_halves, cases[0].name, "bitwise", "out")],
    )


CONV2D = function(
    "conv2d",
    [
        case("fp32", (2, 32, 19, 21), 24, FP32, probe=True),
        case("bf16, three outputs", (2, 64, 67, 45), 3, edges=["odd width"]),
        case("fp16, no padding", (1, 32, 22, 18), 96, FP16, padding=0),
        case("a stride", (1, 16, 12, 10), 8, FP32, stride=2),
        case("no samples", (0, 8, 4, 4), 8, edges=["empty"]),
        case("192 to 96 channels", (4, 192, 480, 832), 96, full=True),
        case("384 to 192 channels, fp16", (3, 384, 123, 205), 192, FP16, full=True),
        case("128 channels, fp32", (1, 128, 1024, 1024), 128, FP32, full=True),
    ],
)
CAUSAL = (0, 1, 1)
CONV3D = function(
    "conv3d",
    [
        case("fp32", (2, 32, 3, 11, 13), 24, FP32, probe=True),
        case("bf16", (1, 32, 4, 17, 9), 96, padding=CAUSAL, edges=["odd width"]),
        case("no samples", (0, 8, 3, 4, 4), 8, edges=["empty"]),
        case("96 channels", (1, 96, 6, 480, 832), 96, padding=CAUSAL, full=True),
        case("96 channels, fp32", (1, 96, 6, 480, 832), 96, FP32, padding=CAUSAL, full=True),
        case("192 channels", (1, 192, 6, 240, 416), 192, padding=CAUSAL, full=True),
        case("three outputs", (1, 96, 6, 480, 832), 3, padding=CAUSAL, full=True),
    ],
)

SPEC = Spec([CONV2D, CONV3D])
