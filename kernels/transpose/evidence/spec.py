"""What transpose is equal to, and the cases that show it."""

from typing import Any

import torch
from torch import Tensor

from samebits.spec import Case, Claim, Control, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, refusals_of

TENSORS = ["out", "x.grad"]


def eager(x: Tensor) -> Tensor:
    return x.mT.clone(memory_format=torch.contiguous_format)


def reshaped(x: Tensor) -> Tensor:
    return x.clone().view(x.mT.shape)


def case(name: str, shape: tuple[int, int, int], dtype: torch.dtype = BF16, **marks: Any) -> Case:
    return Case(name, dtype, lambda draw: {"x": draw.normal(*shape, dtype=dtype)}, **marks)


refusal = refusals_of(case("", (2, 5, 8)))

TRANSPOSE = Function(
    name="transpose",
    reference=eager,
    reference_name="x.mT.contiguous()",
    outputs=["out"],
    differentiable=["x"],
    batch_axes=dict.fromkeys(["x", *TENSORS], 0),
    cases=[
        case("bf16", (5, 70, 131), probe=True, edges=["odd width"]),
        case("fp32", (5, 129, 64), FP32, probe=True),
        case("fp16", (2, 64, 128), FP16),
        case("tall", (1, 70001, 3), edges=["past 65,535 rows"]),
        case("no rows", (2, 0, 8), edges=["empty"]),
        case("a video", (1, 2048, 49290), full=True),
        case("large", (1, 46341, 46342), full=True, edges=["past 2^31 elements"]),
    ],
    claims=[Claim(kind, TENSORS) for kind in ("bitwise", "batch-invariant", "repeatable")],
    controls=[Control("a reshape", reshaped, "bf16", "bitwise", "out")],
    refusals=[
        refusal("a matrix", "x has shape", x=lambda x: x[0]),
        refusal("float64", "x has dtype", x=Tensor.double),
    ],
)

SPEC = Spec([TRANSPOSE])
