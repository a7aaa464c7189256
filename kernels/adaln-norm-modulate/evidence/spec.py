"""What adaln-norm-modulate is equal to, and the cases that show it."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from samebits.spec import (
    Arguments,
    Bound,
    Case,
    Claim,
    Control,
    Draw,
    Exact,
    Function,
    Inputs,
    Spec,
)
from samebits.spec_parts.fused import (
    BF16,
    FP16,
    FP32,
    WIDEST,
    per_table_row,
    refusals_of,
    table_indices,
    torch_rms_norm,
)

HIDDEN, EPS = 5376, 1e-5
INPUTS = ["x", "weight", "shift", "scale"]
GRADS = [f"{name}.grad" for name in INPUTS]


class _Reached(Exception):
    """Carries a value out of the middle of diffusers' block, which has no function for it."""


def _stop(hidden_states: Tensor, *_: object, **__: object) -> Tensor:
    raise _Reached(hidden_states)


def _run_block(x: Tensor, indices: Tensor, tables: list[Tensor], **modules: Any) -> Tensor:
    from diffusers.models.transformers.transformer_minimax_h3 import MiniMaxH3TransformerBlock

    forward: Any = MiniMaxH3TransformerBlock.forward
    try:
        forward(SimpleNamespace(adaln_proj=lambda _: tables, **modules), x, None, indices, None)
    except _Reached as reached:
        found: Tensor = reached.args[0]
        return found
    raise RuntimeError("diffusers' block no longer calls its modules in this order")


def diffusers_modulate(
    x: Tensor, weight: Tensor, shift: Tensor, scale: Tensor, indices: Tensor, eps: float
) -> Tensor:
    """Returns what diffusers' block hands its attention."""
    norm1 = partial(torch_rms_norm, weight=weight, eps=eps)
    return _run_block(x, indices, [shift, scale] * 3, norm1=norm1, attn=_stop)


def in_float64(**arguments: Any) -> Tensor:
    wide = {k: v.double() if k in INPUTS else v for k, v in arguments.items()}
    return diffusers_modulate(**wide).to(arguments["x"].dtype)


def exact_gradients(inputs: Inputs) -> dict[str, Exact]:
    dtype, wide = inputs.arguments["x"].dtype, inputs.in_float64()
    x, weight, _, scale, indices, eps = wide.arguments.values()
    values, grad = wide.gradients(diffusers_modulate, INPUTS), wide.grads["out"].abs()
    rstd = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    normed, of_norm = (x * rstd).abs(), grad * (1 + scale).abs()[indices]
    h = of_norm * weight.abs()
    magnitudes = [
        rstd * (h + normed * (h * normed).mean(-1, keepdim=True)),
        (of_norm * normed).sum((0, 1)),
        per_table_row(grad, indices, len(scale)),
        per_table_row(grad * normed, indices, len(scale)) * weight.abs(),
    ]
    in_sums = 2 * max(16, len(x) * len(indices) / 256 + 1) + 320
    return {
        name: Exact.of_float32_work(values[name], size, 64 if name == "x.grad" else in_sums, dtype)
        for name, size in zip(GRADS, magnitudes, strict=True)
    }


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype = BF16,
    *,
    rows: int = 9,
    long_runs: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case whose tables are sixths of a wider one, as in the model."""

    def make(draw: Draw) -> Arguments:
        table = draw.normal(rows, 6, shape[2], dtype=dtype, scale=0.5)
        return {
            "x": draw.normal(*shape, dtype=dtype, scale=3),
            "weight": draw.normal(shape[2], dtype=dtype),
            "shift": table[:, 0],
            "scale": table[:, 1],
            "indices": table_indices(draw, shape[1], rows, long_runs),
            "eps": EPS,
        }

    return Case(name, dtype, make, **marks)


refusal = refusals_of(case("", (2, 5, 8)))


NORM_MODULATE = Function(
    name="norm_modulate",
    reference=diffusers_modulate,
    reference_name="the norm and modulation of diffusers' MiniMaxH3TransformerBlock.forward",
    outputs=["out"],
    differentiable=INPUTS,
    batch_axes={"indices": 0, "x": 1, "out": 1, "x.grad": 1},
    cases=[
        case("bf16", (3, 67, 72), probe=True),
        case("fp32", (1, 70, 524), FP32, rows=3, probe=True),
        case("fp16", (2, 45, 1152), FP16),
        case("H3's width", (1, 40, HIDDEN), FP32, rows=2),
        case("widest", (1, 40, WIDEST), rows=2),
        case("widest fp32", (1, 40, WIDEST), FP32, rows=2),
        case("odd", (2, 50, 131), edges=["odd width"]),
        case("odd fp32", (2, 50, 1030), FP32, edges=["odd width"]),
        case("long runs", (1, 70001, 8), FP32, long_runs=True, edges=["past 65,535 rows"]),
        case("many rows", (1, 3000, 8), rows=700),
        case("many batches", (256, 16, 64), FP32, rows=3),
        case("no positions", (2, 0, 8), edges=["empty"]),
        case("no batch", (0, 5, 8), edges=["empty"]),
        case("4097", (1, 4097, HIDDEN), full=True),
        case("32768", (1, 32768, HIDDEN), long_runs=True, full=True),
        case("fp32, 3072 wide", (2, 2049, 3072), FP32, rows=3072, full=True),
        case(
            "2^31 elements",
            (4, 99900, HIDDEN),
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    claims=[
        Claim("bitwise", ["out"]),
        Claim("batch-invariant", ["out", "x.grad"]),
        Claim("repeatable", ["out", *GRADS]),
        Claim(
            "bounded",
            GRADS,
            bound=Bound(
                "against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for x and"
                " 2 * max(16, B * S / 256 + 1) + 320 for the others; an RMS error no larger than"
                " eager's",
                exact_gradients,
                times_reference={BF16: 1, FP16: 1, FP32: 1},
            ),
        ),
    ],
    controls=[
        Control("a single rounding", in_float64, "bf16", "bitwise", "out"),
        Control("eager's gradient", diffusers_modulate, "bf16", "bounded", "scale.grad"),
    ],
    refusals=[
        refusal("a float32 weight", "weight has dtype", weight=Tensor.float),
        refusal("a short weight", "weight has shape (7,)", weight=lambda t: t[1:]),
        refusal("tables of two heights", "shift has shape (8, 8)", shift=lambda t: t[1:]),
        refusal("too few indices", "4 entries", indices=lambda t: t[1:]),
        refusal("too wide a row", f"1 to {WIDEST}", x=lambda t: t.new_ones(2, 5, WIDEST + 1)),
    ],
)

SPEC = Spec(
    [NORM_MODULATE],
    libraries=["diffusers"],
    modules=["diffusers.models.transformers.transformer_minimax_h3"],
)
