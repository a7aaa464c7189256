"""What gate-residual is equal to, and the cases that show it."""

from functools import partial
from typing import Any

from torch import Tensor

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import (
    BF16,
    FP16,
    FP32,
    bounded_gradients,
    per_row,
    per_vector,
    refusals_of,
    rounding,
)


def formula(residual: Tensor, y: Tensor, gate: Tensor, **given: Any) -> Tensor:
    return residual + per_row(gate, given.get("table"), given.get("choice")) * y


def eager(residual: Tensor, y: Tensor, gate: Tensor, **given: Any) -> Tensor:
    if not given.get("round_once"):
        return formula(residual, y, gate, **given)
    return formula(residual.float(), y, gate.float(), **given).type_as(residual)


def sizes(grad: Tensor, y: Tensor, gate: Tensor, **given: Any) -> dict[str, Tensor]:
    table, choice, terms = given.get("table"), given.get("choice"), grad * y.abs()
    return {
        "y": grad * per_row(gate.abs(), None if table is None else table.abs(), choice),
        "gate": per_vector(terms, gate, choice),
        "table": terms.sum((0, 1)),
    }


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: Any = BF16,
    *,
    by_row: bool = False,
    chosen: bool = False,
    table: bool = False,
    once: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case whose gate is a sixth of a wider tensor, as in the models."""
    batch, positions, width = shape

    def make(draw: Draw) -> Arguments:
        vectors = positions if by_row else 1 + chosen
        found: Arguments = {
            "residual": draw.normal(*shape, dtype=dtype, scale=3),
            "y": draw.normal(*shape, dtype=dtype),
            "gate": draw.normal(batch, vectors, 6, width, dtype=dtype, scale=0.5)[:, :, 2],
            "round_once": once,
        }
        if table:
            found["table"] = draw.normal(width, dtype=FP32 if once else dtype)
        return found | ({"choice": draw.integers(2, batch, positions).bool()} if chosen else {})

    return Case(name, dtype, make, traits=[rounding(dtype, once)], **marks)


def function(name: str, factors: list[str], cases: list[Case], **more: Any) -> Function:
    by_sample = ["residual", "y", "gate", "choice", "out", "residual.grad", "y.grad"]
    return Function(
        name=name,
        export="gate_residual",
        reference=eager,
        reference_name="eager PyTorch's residual + gate * y",
        outputs=["out"],
        differentiable=["residual", *factors],
        batch_axes=dict.fromkeys(by_sample, 0),
        cases=cases,
        claims=[
            Claim("bitwise", ["out", "residual.grad"]),
            Claim("portable", ["out"]),
            Claim("batch-invariant", ["out", "residual.grad", "y.grad"]),
            Claim("repeatable", ["out", *(f"{factor}.grad" for factor in factors)]),
            *bounded_gradients(factors, formula, sizes, round_once="table" in factors),
        ],
        **more,
    )


def rounded_once(residual: Tensor, y: Tensor, gate: Tensor, **given: Any) -> Tensor:
    return eager(residual, y, gate, round_once=True)


tabled, refusal = partial(case, table=True), refusals_of(case("", (2, 5, 16), chosen=True))

GATE_RESIDUAL = function(
    "gate_residual",
    ["y", "gate"],
    [
        case("bf16", (3, 23, 72), probe=True),
        case("fp32, chosen", (3, 37, 136), FP32, chosen=True, probe=True),
        case("fp16, per row", (2, 19, 520), FP16, by_row=True),
        case("tall", (1, 70001, 8), edges=["past 65,535 rows"]),
        case("no positions", (2, 0, 8), edges=["empty"]),
        case("no batch", (0, 5, 8), edges=["empty"]),
        case("Flux.1", (2, 4608, 3072), full=True),
        case(
            "2^31 elements",
            (4, 104900, 5120),
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("eager's gradient", eager, "bf16", "bounded", "gate.grad"),
    ],
    refusals=[
        refusal("a float32 gate", "gate has dtype", gate=Tensor.float),
        refusal("a shorter y", "y has shape (2, 4, 16)", y=lambda t: t[:, 1:]),
        refusal("one vector to choose from", "expected (2, 2, 16)", gate=lambda t: t[:, :1]),
        refusal("indices for a choice", "choice has dtype", choice=Tensor.long),
        refusal("an odd width", "a positive multiple of", residual=lambda t: t[..., 1:]),
    ],
)

WITH_TABLE = function(
    "with_table",
    ["y", "gate", "table"],
    [
        tabled("per row, once", (3, 11, 72), by_row=True, once=True, probe=True),
        tabled("per sample, once", (2, 19, 264), FP16, once=True),
        tabled("per row", (2, 19, 264), by_row=True),
        tabled("fp32", (2, 19, 264), FP32),
        tabled("Wan 14B", (1, 32760, 5120), once=True, full=True),
        tabled("Wan 5B", (1, 27280, 3072), by_row=True, once=True, full=True),
    ],
)

SPEC = Spec([GATE_RESIDUAL, WITH_TABLE])
