"""What norm-modulate is equal to, and the cases that show it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec
from samebits.spec_parts.fused import (
    BF16,
    FP16,
    FP32,
    WIDEST,
    bounded_gradients,
    named,
    per_row,
    per_vector,
    refusals_of,
    rounding,
)

BY_ROW_COUNT = "diffusers' RMSNorm at a size where torch's sum depends on the number of rows"
NAMES = ("shift", "scale", "weight", "bias", "shift_table", "scale_table", "choice")
DEFAULTS = dict.fromkeys(NAMES) | {"norm": "layer", "add_one": True, "round_once": False}


def modulated(normed: Tensor, given: Any) -> Tensor:
    if given.scale is not None:
        scale = per_row(given.scale.to(normed.dtype), given.scale_table, given.choice)
        normed = normed * (1 + scale if given.add_one else scale)
    if given.shift is None:
        return normed
    return normed + per_row(given.shift.to(normed.dtype), given.shift_table, given.choice)


def eager(x: Tensor, **arguments: Any) -> Tensor:
    from diffusers.models.normalization import RMSNorm

    given = named(**DEFAULTS | arguments)
    rows = x.float() if given.round_once else x
    if given.norm == "layer":
        normed = layer_norm(rows, x.shape[2:], given.weight, given.bias, given.eps)
    elif given.norm == "rms":
        normed = rms_norm(rows, x.shape[2:], given.weight, given.eps)
    elif given.norm == "float_rms":
        normed = rms_norm(x.float(), x.shape[2:], given.weight, given.eps).to(rows.dtype)
    else:
        normed = RMSNorm.forward(given, rows)
    return modulated(normed, given).to(x.dtype)


def statistics(x: Tensor, given: Any) -> tuple[Tensor, Tensor]:
    centred = x - x.mean(-1, keepdim=True) if given.norm == "layer" else x
    return centred, (centred.square().mean(-1, keepdim=True) + given.eps).rsqrt()


def formula(x: Tensor, **arguments: Any) -> Tensor:
    given = named(**DEFAULTS | arguments)
    centred, rstd = statistics(x, given)
    normed = centred * rstd * (1 if given.weight is None else given.weight)
    return modulated(normed if given.bias is None else normed + given.bias, given)


def sizes(grad: Tensor, x: Tensor, **arguments: Any) -> dict[str, Tensor]:
    floats = {k: v.abs() for k, v in arguments.items() if k in NAMES and k != "choice"}
    given = named(**DEFAULTS | arguments | floats)
    rstd = statistics(x, given)[1]
    normed = rstd * (x.abs() + x.abs().mean(-1, keepdim=True))
    weight, bias = floats.get("weight", 1), floats.get("bias", 0)
    of_norm = modulated(grad, named(**vars(given) | {"shift": None}))
    h, of_scale = of_norm * weight, grad * (normed * weight + bias)
    return {
        "x": rstd * (h + h.mean(-1, keepdim=True) + normed * (h * normed).mean(-1, keepdim=True)),
        "weight": (of_norm * normed).sum((0, 1)),
        "bias": of_norm.sum((0, 1)),
        "shift_table": grad.sum((0, 1)),
        "scale_table": of_scale.sum((0, 1)),
    } | {
        name: per_vector(terms, floats[name], given.choice)
        for name, terms in (("shift", grad), ("scale", of_scale))
        if name in floats
    }


def rounded_once(x: Tensor, **arguments: Any) -> Tensor:
    return eager(x, **arguments | {"round_once": True})


def by_two_passes(x: Tensor, **arguments: Any) -> Tensor:
    return formula(x.float(), **arguments).to(x.dtype)


def and_x(implementation: Callable[..., Tensor]) -> Implementation:
    return lambda x, **arguments: (implementation(x, **arguments), x)


def sizes_with_residual(grad: Tensor, of_residual: Tensor, **arguments: Any) -> dict[str, Tensor]:
    found = sizes(grad, **arguments)
    return found | {"x": found["x"] + of_residual}


def case(
    parts: Sequence[str],
    name: str,
    shape: tuple[int, int, int],
    dtype: Any = BF16,
    *,
    by_row: Sequence[str] = (),
    chosen: bool = False,
    mean: float = 1,
    options: Arguments | None = None,
    traits: Sequence[str] = (),
    **marks: Any,
) -> Case:
    """Makes a case with an uncentred x. Shift and scale are sixths of a tensor, as in models."""
    (batch, positions, width), given = shape, options or {}

    def make(draw: Draw) -> Arguments:
        found: Arguments = {"x": draw.normal(*shape, dtype=dtype, scale=3) + mean}
        for part in parts:
            if part in ("shift", "scale"):
                vectors = positions if part in by_row else 1 + chosen
                found[part] = draw.normal(batch, vectors, 6, width, dtype=dtype, scale=0.5)[:, :, 1]
            else:
                is_float = given.get("round_once") or given.get("norm") == "float_rms"
                found[part] = draw.normal(width, dtype=FP32 if is_float else dtype)
        if chosen:
            found["choice"] = draw.integers(2, batch, positions).bool()
        return found | {"eps": 1e-6} | given

    return Case(
        name, dtype, make, traits=[*traits, rounding(dtype, "round_once" in given)], **marks
    )


def function(name: str, parts: Sequence[str], cases: list[Case], **more: Any) -> Function:
    tensors = ["out", *(f"{part}.grad" for part in ("x", *parts))]
    by_sample = dict.fromkeys(["x", "shift", "scale", "choice", "out", "x.grad"], 0)
    return Function(
        name=name,
        export="norm_modulate",
        reference=eager,
        reference_name="torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +",
        outputs=["out"],
        differentiable=["x", *parts],
        batch_axes=more.pop("batch_axes", by_sample),
        cases=cases,
        claims=[
            Claim("bitwise", ["out"]),
            Claim("batch-invariant", ["out"], devices=["cpu"]),
            Claim("batch-invariant", ["out"], devices=["cuda"], unless=[BY_ROW_COUNT]),
            Claim("batch-invariant", ["x.grad"]),
            Claim("repeatable", tensors),
            *bounded_gradients(["x", *parts], formula, sizes, round_once=parts in (TABLES, AFFINE)),
        ],
        **more,
    )


VECTORS, AFFINE = ("shift", "scale"), ("weight", "bias")
TABLES = (*VECTORS, "shift_table", "scale_table")
WEIGHTED = (*VECTORS, "weight")
ONCE, RMS, MEAN = {"round_once": True}, {"norm": "rms"}, {"norm": "diffusers_rms"}
BRANCH, WIDE = MEAN | {"add_one": False}, {"norm": "float_rms"}
plain, tabled, affine, weighted = (
    partial(case, each) for each in (VECTORS, TABLES, AFFINE, WEIGHTED)
)
refusal = refusals_of(plain("", (2, 5, 16)))

NORM_MODULATE = function(
    "norm_modulate",
    VECTORS,
    [
        plain("bf16", (3, 23, 72), probe=True),
        plain("fp32", (2, 19, 1544), FP32),
        plain("fp16, chosen", (2, 37, 520), FP16, chosen=True),
        plain("rms", (1, 9, 3072), FP32, options=RMS),
        plain("widest", (1, 9, WIDEST), FP32),
        plain("tall", (1, 70001, 8), edges=["past 65,535 rows"]),
        plain("no positions", (2, 0, 8), edges=["empty"]),
        plain("no batch", (0, 5, 8), edges=["empty"]),
        plain("a large mean", (2, 19, 1160), FP16, mean=300),
        plain("a large mean, fp32", (2, 17, 2560), FP32, mean=1e4),
        plain("Flux.1", (2, 4608, 3072), full=True),
        plain("Qwen-Image-Edit", (1, 8192, 3072), chosen=True, full=True),
        plain(
            "2^31 elements",
            (4, 104900, 5120),
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    batch_axes=dict.fromkeys(["x", "choice", "out", "x.grad"], 1),
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("the variance in two passes", by_two_passes, "fp32", "bitwise", "out"),
        Control("eager's gradient", eager, "bf16", "bounded", "scale.grad"),
    ],
    refusals=[
        refusal("a float32 scale", "scale has dtype", scale=Tensor.float),
        refusal("one shift for two samples", "shift has shape (1, 1, 16)", shift=lambda t: t[:1]),
        refusal("an odd width", "a positive multiple of", x=lambda t: t[..., 1:]),
        refusal("too wide a row", f"up to {WIDEST}", x=lambda t: t.new_ones(2, 5, WIDEST + 16)),
        refusal("an unknown norm", "choose from layer", norm="group"),
    ],
)

WITH_TABLES = function(
    "with_tables",
    TABLES,
    [
        tabled("per row, once", (3, 11, 72), by_row=VECTORS, options=ONCE, probe=True),
        tabled("per sample, once", (2, 19, 5120), FP16, options=ONCE),
        tabled("per row, mean", (2, 17, 264), by_row=VECTORS, options=MEAN),
        tabled("fp32, mean", (2, 17, 4096), FP32, options=MEAN),
        tabled("Wan 14B", (1, 32760, 5120), options=ONCE, full=True),
        tabled("Wan 5B", (1, 27280, 3072), by_row=VECTORS, options=ONCE, full=True),
        tabled("LTX-2", (1, 6144, 4096), options=MEAN, full=True),
    ],
)

WITH_WEIGHT_AND_BIAS = function(
    "with_weight_and_bias",
    AFFINE,
    [
        affine("once", (3, 11, 72), options=ONCE, probe=True),
        affine("fp32", (2, 19, 2056), FP32),
        affine("bf16", (2, 19, 264)),
        affine("Wan 1.3B", (1, 32760, 1536), options=ONCE, full=True),
    ],
)

WITH_WEIGHT = function(
    "with_weight",
    WEIGHTED,
    [
        weighted("a gated branch", (3, 17, 136), by_row=["shift"], options=BRANCH, probe=True),
        weighted("fp32", (2, 17, 3840), FP32, options=BRANCH),
        weighted("rms, chosen", (2, 19, 520), chosen=True, options=RMS),
        weighted("a float32 weight", (2, 19, 520), options=WIDE),
        weighted("few rows", (1, 3, 64), options=MEAN, traits=[BY_ROW_COUNT]),
        weighted("few wide rows", (1, 15, 3840), FP32, options=MEAN, traits=[BY_ROW_COUNT]),
        weighted("few heads", (1, 3, 128), FP32, options=MEAN),
        weighted("narrow", (2, 17, 120), FP32, options=MEAN, traits=[BY_ROW_COUNT]),
        weighted("widest, mean", (2, 17, WIDEST), FP32, options=MEAN, traits=[BY_ROW_COUNT]),
        weighted("Krea 2", (1, 4608, 6144), options=WIDE, full=True),
        weighted("Z-Image", (1, 4224, 3840), by_row=["shift"], options=BRANCH, full=True),
    ],
    refusals=[
        refusals_of(weighted("", (2, 5, 16), by_row=VECTORS))("a scale per row", "beside a weight")
    ],
)

WITH_RESIDUAL = replace(
    WITH_TABLES,
    name="with_residual",
    through=lambda op: partial(op, return_residual=True),
    reference=and_x(eager),
    outputs=["out", "residual"],
    batch_axes={**WITH_TABLES.batch_axes, "residual": 0},
    cases=[
        tabled("once", (3, 11, 72), options=ONCE, probe=True),
        tabled("per row, mean", (2, 17, 264), by_row=VECTORS, options=MEAN),
        tabled("fp16, chosen", (2, 37, 6272), FP16, chosen=True),
        tabled("fp32", (2, 19, 1544), FP32),
        tabled("Wan 14B, with the residual", (1, 32760, 5120), options=ONCE, full=True),
    ],
    claims=[
        *(claim for claim in WITH_TABLES.claims if claim.kind != "bounded"),
        Claim("bitwise", ["residual"]),
        *bounded_gradients(["x", *TABLES], and_x(formula), sizes_with_residual, round_once=True),
    ],
    controls=[Control("an addition by autograd", and_x(eager), "once", "bounded", "x.grad")],
    exempt=dict.fromkeys(
        ["modes: torch.compile", "modes: torch.export"],
        "in a traced graph autograd adds the two gradients of x, with one more rounding",
    ),
)

SPEC = Spec(
    [NORM_MODULATE, WITH_TABLES, WITH_WEIGHT_AND_BIAS, WITH_WEIGHT, WITH_RESIDUAL],
    libraries=["diffusers"],
    modules=["diffusers.models.normalization"],
)
