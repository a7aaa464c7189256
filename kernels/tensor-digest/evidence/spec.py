"""The digest's definition in torch's own ops, and the cases that hold the kernels to it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Refusal, Spec

STEP, FACTOR = 0x9E3779B97F4A7C15 - 2**64, 0xD6E8FEB86659FD93 - 2**64
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bytes_of(tensor: Tensor) -> Tensor:
    """Returns a row for each sample, with every NaN set to all ones."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    bits = tensor.view(INTEGERS[tensor.element_size()])
    if tensor.is_floating_point():
        bits = bits.masked_fill(tensor.isnan(), -1)
    row_bytes = tensor.shape[1:].numel() * tensor.element_size()
    return bits.flatten().contiguous().view(torch.uint8).view(len(tensor), row_bytes)


def fold(x: Tensor) -> Tensor:
    return x ^ ((x >> 32) & 0xFFFFFFFF)


def definition(tensor: Tensor, step: int = STEP) -> Tensor:
    rows = bytes_of(tensor)
    count, size = rows.shape
    words = rows.new_zeros(count, -(-size // 16) * 2, dtype=torch.int64)
    if size:
        words.view(torch.uint8)[:, :size] = rows
    keys = (size + torch.arange(words.shape[1], device=words.device)) * step
    return fold(fold(fold(words + keys) * FACTOR) * FACTOR).sum(1)


def in_memory_order(tensor: Tensor) -> Tensor:
    return definition(tensor.as_strided((len(tensor), tensor[0].numel()), (tensor.stride(0), 1)))


def with_nan_payloads(tensor: Tensor) -> Tensor:
    return definition(tensor.view(INTEGERS[tensor.element_size()]))


def case(
    name: str,
    dtype: torch.dtype,
    *shape: int,
    view: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    **marks: Any,
) -> Case:
    """Makes a case of random bits, among which are NaNs of many kinds."""

    def make(draw: Draw) -> Arguments:
        if marks.get("full"):
            return {"tensor": view(draw.normal(*shape, dtype=dtype))}
        raw = draw.integers(256, torch.Size(shape).numel() * dtype.itemsize, dtype=torch.uint8)
        return {"tensor": view(raw.view(dtype).view(shape))}

    return Case(name, dtype, make, differentiable=False, **marks)


def refusal(name: str, make: Callable[[Tensor], object], mentions: str) -> Refusal:
    return Refusal(name, lambda draw: {"tensor": make(draw.uniform(4, 4))}, ValueError, mentions)


DIGEST = Function(
    name="digest",
    reference=definition,
    reference_name="the card's formula in torch's integer ops",
    outputs=["digests"],
    differentiable=[],
    batch_axes={"tensor": 0, "digests": 0},
    cases=[
        case("bf16", torch.bfloat16, 12, 9, 64, probe=True),
        case("fp32", torch.float32, 12, 7, 33, probe=True, edges=["odd width"]),
        case("fp16", torch.float16, 3, 1001),
        case("fp64", torch.float64, 3, 4099),
        case("int64", torch.int64, 3, 50),
        case("uint8", torch.uint8, 5, 37),
        case("several chunks", torch.bfloat16, 2, 75_000),
        case("several chunks and a tail", torch.bfloat16, 1, 65_539),
        case("heads first", torch.bfloat16, 2, 300, 3, 64, view=lambda x: x.transpose(1, 2)),
        case("rows of 8 bytes", torch.bfloat16, 2, 300, 8, view=lambda x: x[..., :4]),
        case("every other byte", torch.uint8, 2, 300, view=lambda x: x[:, ::2]),
        case("no samples", torch.float32, 0, 8, edges=["empty"]),
        case("empty samples", torch.float32, 3, 0, edges=["empty"]),
        case("tall", torch.float16, 70_001, edges=["past 65,535 rows"]),
        case("1 GB", torch.bfloat16, 4, 125_000_000, full=True),
        case("4 GB", torch.bfloat16, 1, 2**31 + 2**20, full=True, edges=["past 2^31 elements"]),
    ],
    claims=[
        Claim(kind, ["digests"])
        for kind in ("bitwise", "portable", "batch-invariant", "repeatable")
    ],
    controls=[
        Control("blind to position", partial(definition, step=0), "bf16", "bitwise", "digests"),
        Control("in the order of memory", in_memory_order, "heads first", "bitwise", "digests"),
        Control("NaNs as they are", with_nan_payloads, "fp16", "bitwise", "digests"),
    ],
    refusals=[
        refusal("no axis", Tensor.sum, "first axis"),
        refusal("a list", Tensor.tolist, "list"),
    ],
)

SPEC = Spec([DIGEST])
