"""What adaln-gate-residual is equal to, and the cases that show it."""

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
from samebits.spec_parts.fused import BF16, FP16, FP32, per_table_row, refusals_of, table_indices

HIDDEN = 5376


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


def diffusers_gate(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    """Returns what diffusers' block hands its second norm, when its attention has returned y."""
    idle = gate.detach()
    tables = [idle, idle, gate, idle, idle, idle]
    return _run_block(
        residual, indices, tables, norm1=Tensor.detach, attn=lambda *_, **__: y, norm2=_stop
    )


def rounded_once(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    return (residual.double() + gate.double()[indices] * y.double()).to(y.dtype)


def exact_gradient(inputs: Inputs) -> dict[str, Exact]:
    dtype, wide = inputs.arguments["y"].dtype, inputs.in_float64()
    y, indices, rows = wide.arguments["y"], wide.arguments["indices"], len(wide.arguments["gate"])
    value = wide.gradients(diffusers_gate, ["gate"])["gate.grad"]
    magnitude = per_table_row(wide.grads["out"] * y, indices, rows)
    roundings = max(16, len(y) * len(indices) / 512 + 1) + 528
    return {"gate.grad": Exact.of_float32_work(value, magnitude, roundings, dtype)}


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype = BF16,
    *,
    rows: int = 9,
    long_runs: bool = False,
    index_dtype: torch.dtype = torch.int64,
    **marks: Any,
) -> Case:
    """Makes a case whose gate is a sixth of a wider table, as in the model."""

    def make(draw: Draw) -> Arguments:
        return {
            "residual": draw.normal(*shape, dtype=dtype),
            "y": draw.normal(*shape, dtype=dtype),
            "gate": draw.normal(rows, 6, shape[2], dtype=dtype, scale=0.5)[:, 2],
            "indices": table_indices(draw, shape[1], rows, long_runs).to(index_dtype),
        }

    return Case(name, dtype, make, **marks)


refusal = refusals_of(case("", (2, 5, 8)))


_ROWWISE = ["out", "residual.grad", "y.grad"]

GATE_RESIDUAL = Function(
    name="gate_residual",
    reference=diffusers_gate,
    reference_name="the gated residual of diffusers' MiniMaxH3TransformerBlock.forward",
    outputs=["out"],
    differentiable=["residual", "y", "gate"],
    batch_axes={"indices": 0} | dict.fromkeys(["residual", "y", *_ROWWISE], 1),
    cases=[
        case("bf16", (3, 101, 40), probe=True),
        case("fp32", (1, 150, 20), FP32, rows=3, index_dtype=torch.int32, probe=True),
        case("fp16", (2, 77, 264), FP16),
        case("odd", (2, 90, 13), edges=["odd width"]),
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
        Claim("bitwise", _ROWWISE),
        Claim("batch-invariant", _ROWWISE),
        Claim("portable", ["out", "y.grad"]),
        Claim("repeatable", [*_ROWWISE, "gate.grad"]),
        Claim(
            "bounded",
            ["gate.grad"],
            bound=Bound(
                "against fp64: (max(16, B * S / 512 + 1) + 528) * 2^-24 * sum(|term|), then one"
                " rounding; an RMS error no larger than eager's",
                exact_gradient,
                times_reference={BF16: 1, FP16: 1, FP32: 1},
            ),
        ),
    ],
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("eager's gradient", diffusers_gate, "bf16", "bounded", "gate.grad"),
    ],
    refusals=[
        refusal("a short residual", "residual has shape (2, 4, 8)", residual=lambda t: t[:, 1:]),
        refusal("a narrow gate", "gate has shape (9, 7)", gate=lambda t: t[:, 1:]),
        refusal("a float32 gate", "gate has dtype", gate=Tensor.float),
        refusal("too few indices", "4 entries", indices=lambda t: t[1:]),
    ],
)

SPEC = Spec(
    [GATE_RESIDUAL],
    libraries=["diffusers"],
    modules=["diffusers.models.transformers.transformer_minimax_h3"],
)
