"""A tensor comes back from the codec with every bit, on its device and on the host."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Refusal, Spec

OUTPUTS = ["decoded", "decoded on the host"]
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
WAITS = "encode waits for the device to learn its size. tests/ops covers decode alone"


def bits(tensor: Tensor) -> Tensor:
    """Returns integers, since a comparison of floats would take all NaNs to be alike."""
    return tensor.view(INTEGERS[tensor.element_size()])


def copies(weight: Tensor) -> tuple[Tensor, Tensor]:
    return bits(weight).clone(), bits(weight).clone()


def round_trip(functions: ModuleType) -> Callable[..., Any]:
    def run(weight: Tensor) -> tuple[Tensor, Tensor]:
        coded = functions.encode(weight)
        on_host = functions.decode(coded.to("cpu"))
        return bits(functions.decode(coded)), bits(on_host).to(weight.device)

    return run


def weights(draw: Draw, dtype: torch.dtype, *shape: int) -> Tensor:
    """Draws normal weights with a scale for each row, as a trained matrix has."""
    scales = 0.01 + 0.02 * draw.uniform(*shape[:-1], 1)
    return draw.normal(*shape, dtype=dtype).mul_(scales.to(dtype))


def among_weights(patterns: Tensor, draw: Draw, dtype: torch.dtype) -> Tensor:
    """Puts bit patterns before enough weights that the whole still shrinks."""
    others = weights(draw, dtype, 15, len(patterns)).flatten()
    return torch.cat([patterns.to(draw.device, torch.int16), bits(others)]).view(dtype)


def every_pattern(draw: Draw, dtype: torch.dtype) -> Tensor:
    return among_weights(torch.arange(-(2**15), 2**15), draw, dtype)


def noise(draw: Draw, dtype: torch.dtype, count: int) -> Tensor:
    return draw.integers(256, count * dtype.itemsize, dtype=torch.uint8).view(dtype)


def case(
    name: str,
    dtype: torch.dtype,
    *shape: int,
    make: Callable[..., Tensor] = weights,
    view: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    **marks: Any,
) -> Case:
    def arguments(draw: Draw) -> Arguments:
        return {"weight": view(make(draw, dtype, *shape))}

    return Case(name, dtype, arguments, differentiable=False, **marks)


def refusal(name: str, make: Callable[[Tensor], object], mentions: str) -> Refusal:
    return Refusal(name, lambda draw: {"weight": make(draw.uniform(4, 4))}, ValueError, mentions)


def with_one_nan(weight: Tensor) -> tuple[Tensor, Tensor]:
    return copies(weight.masked_fill(weight.isnan(), torch.nan))


def without_signed_zeros(weight: Tensor) -> tuple[Tensor, Tensor]:
    return copies(weight.masked_fill(weight == 0, 0))


ROUND_TRIP = Function(
    name="decode",
    export="functions",
    through=round_trip,
    reference=copies,
    reference_name="a copy of the tensor that was encoded",
    outputs=OUTPUTS,
    differentiable=[],
    batch_axes={},
    cases=[
        case("bf16", torch.bfloat16, 48, 256, probe=True),
        case("fp16", torch.float16, 33, 1001, probe=True, edges=["odd width"]),
        case("every bf16", torch.bfloat16, make=every_pattern),
        case("every fp16", torch.float16, make=every_pattern),
        case("a tile and one", torch.bfloat16, 1, 16 * 1024 + 1),
        case("channels last", torch.bfloat16, 32, 3, 3, 64, view=lambda x: x.permute(0, 3, 1, 2)),
        case("noise", torch.bfloat16, 5000, make=noise),
        case("fp32", torch.float32, 3000, make=noise),
        case("one weight", torch.bfloat16, 1),
        case("empty", torch.bfloat16, 0, 8, edges=["empty"]),
        case("12288 x 3072", torch.bfloat16, 12288, 3072, full=True),
        case("12288 x 3072 in fp16", torch.float16, 12288, 3072, full=True),
        case("4 GB", torch.bfloat16, 2**16 + 1, 2**15, full=True, edges=["past 2^31 elements"]),
    ],
    claims=[Claim("bitwise", OUTPUTS), Claim("repeatable", OUTPUTS)],
    controls=[
        Control("one NaN for all", with_one_nan, "every bf16", "bitwise", "decoded"),
        Control("one zero for both", without_signed_zeros, "every fp16", "bitwise", "decoded"),
    ],
    refusals=[
        refusal("sparse", Tensor.to_sparse, "sparse"),
        refusal("a list", Tensor.tolist, "list"),
    ],
    exempt=dict.fromkeys(
        (
            *("modes: torch.compile", "modes: torch.export", "modes: opcheck"),
            *("streams: no host sync", "streams: graph replay"),
        ),
        WAITS,
    ),
)

SPEC = Spec([ROUND_TRIP])
