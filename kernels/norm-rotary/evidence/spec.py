"""What norm-rotary is equal to, and the cases that show it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec
from samebits.spec_parts.fused import (
    BF16,
    FP16,
    FP32,
    WIDEST,
    bounded_gradients,
    named,
    refusals_of,
)

STREAM = ("x", "weight", "cos", "sin")


def with_heads(table: Tensor) -> Tensor:
    return table[None, :, None] if table.dim() == 2 else table


def diffusers_stream(x: Tensor, weight: Tensor, cos: Any, sin: Any, given: Any) -> Any:
    from diffusers.models.embeddings import apply_rotary_emb
    from diffusers.models.normalization import RMSNorm
    from diffusers.models.transformers import transformer_ltx2 as ltx2

    rows = x.unflatten(2, (-1, len(weight))) if len(weight) == given.head_size else x
    if given.norm == "rms":
        normed = rms_norm(rows, weight.shape, weight, given.eps)
    elif given.norm == "float_rms":
        normed = rms_norm(rows.float(), weight.shape, weight, given.eps)
        normed = normed if given.round_once else normed.to(x.dtype)
    else:
        module = named(weight=weight, bias=None, eps=given.eps)
        normed = RMSNorm.forward(module, rows)
    heads = normed.flatten(2).unflatten(2, (-1, given.head_size))
    if cos is None:
        return heads.to(x.dtype)
    tables: Any = [with_heads(table) for table in (cos, sin)]
    if given.rotation == "halves":
        turned = ltx2.apply_split_rotary_emb(heads, tables)
    elif given.rotation == "complex":
        freqs = torch.complex(*(table[:, :, 0].contiguous() for table in tables))
        turned = apply_rotary_emb(heads, freqs, use_real=False)  # type: ignore[assignment]
    else:
        tables = [t.repeat_interleave(given.head_size // t.shape[3], 3) for t in tables]
        flat: Any = [table.expand(heads.shape).flatten(2) for table in tables]
        turned = ltx2.apply_interleaved_rotary_emb(heads.flatten(2), flat)
    return turned.view(heads.shape).to(x.dtype)


def turn(heads: Tensor, cos: Any, sin: Any, given: Any, sign: int = -1) -> Any:
    if cos is None:
        return heads
    split, axis = ((2, -1), -2) if given.rotation == "halves" else ((-1, 2), -1)
    pairs = heads.unflatten(3, split)
    cos, sin = (
        t.unflatten(3, split) if t.shape[3] == given.head_size else t.unsqueeze(axis)
        for t in map(with_heads, (cos, sin))
    )
    partners = torch.stack([sign * pairs.select(axis, 1), pairs.select(axis, 0)], axis)
    return (pairs * cos + partners * sin).flatten(3)


def exact_stream(x: Tensor, weight: Tensor, cos: Any, sin: Any, given: Any) -> Any:
    rows = x.unflatten(2, (-1, len(weight)))
    normed = rows * (rows.square().mean(-1, keepdim=True) + given.eps).rsqrt() * weight
    return turn(normed.flatten(2).unflatten(2, (-1, given.head_size)), cos, sin, given)


def streams(arguments: Arguments) -> dict[str, list[Any]]:
    prefixes = [prefix for prefix in ("", "then_") if f"{prefix}x" in arguments]
    return {prefix: [arguments.get(prefix + name) for name in STREAM] for prefix in prefixes}


def joined(stream: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(**arguments: Any) -> Tensor:
        parts = [stream(*each, named(**arguments)) for each in streams(arguments).values()]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    return run


eager, formula = joined(diffusers_stream), joined(exact_stream)


def sizes(grad: Tensor, **arguments: Any) -> dict[str, Tensor]:
    """Bounds the gradients' terms. No cosine or sine of a case is larger than 1."""
    given, found, first = named(**arguments), {}, 0
    for prefix, (x, weight, cos, _) in streams(arguments).items():
        ones = None if cos is None else torch.ones_like(cos)
        turned = turn(grad[:, first : first + x.shape[1]], ones, ones, given, 1).flatten(2)
        rows, turned = (each.unflatten(2, (-1, len(weight))) for each in (x, turned))
        rstd = (rows.square().mean(-1, keepdim=True) + given.eps).rsqrt()
        normed, h = rows.abs() * rstd, turned * weight.abs()
        found[f"{prefix}x"] = (rstd * (h + normed * (h * normed).mean(-1, keepdim=True))).flatten(2)
        found[f"{prefix}weight"] = (turned * normed).sum((0, 1, 2))
        first += x.shape[1]
    return found


def rounded_once(x: Tensor, **arguments: Any) -> Tensor:
    return formula(x=x.float(), **arguments).to(x.dtype)


def in_real_arithmetic(**arguments: Any) -> Tensor:
    return eager(**arguments | {"rotation": "pairs"})


def with_then(norm_rotary: Implementation) -> Implementation:
    def call(**arguments: Any) -> Any:
        then = tuple(arguments.pop(f"then_{name}", None) for name in STREAM)
        return norm_rotary(**arguments, then=then)

    return call


def case(
    name: str,
    shape: tuple[int, int, int],
    dtype: Any = BF16,
    *,
    head_size: int = 128,
    across: bool = False,
    norm: str = "rms",
    rotation: str = "pairs",
    tables: str | None = "per pair",
    then: int = 0,
    then_tables: bool = True,
    round_once: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case of `shape`, (batch, positions, heads), whose x is a third of a projection."""
    batch, width = shape[0], shape[2] * head_size

    def stream(draw: Draw, positions: int, rotated: bool) -> list[Tensor]:
        x = draw.normal(batch, positions, 3, width, dtype=dtype, scale=3)[:, :, 1]
        weight = draw.normal(
            width if across else head_size, dtype=FP32 if norm == "float_rms" else dtype
        )
        if not (tables and rotated):
            return [x, weight]
        axes = {
            "per pair": (positions, head_size // 2),
            "per channel": (positions, head_size),
            "per head": (batch, positions, shape[2], head_size // (1 + (rotation == "halves"))),
        }
        return [x, weight, *(2 * draw.uniform(*axes[tables]) - 1 for _ in range(2))]

    def make(draw: Draw) -> Arguments:
        found: Arguments = dict(zip(STREAM, stream(draw, shape[1], True), strict=False))
        if then:
            pairs = zip(STREAM, stream(draw, then, then_tables), strict=False)
            found |= {f"then_{key}": tensor for key, tensor in pairs}
        found["round_once"] = round_once
        return found | {"head_size": head_size, "eps": 1e-6, "norm": norm, "rotation": rotation}

    traits = [BY_TORCH] if rotation == "complex" else []
    return Case(name, dtype, make, traits=traits, **marks)


BY_TORCH = "a complex product, whose last bits on the CPU depend on where a thread's stretch ends"


def function(name: str, prefixes: list[str], cases: list[Case], **more: Any) -> Function:
    leaves = [prefix + each for prefix in prefixes for each in ("x", "weight")]
    by_sample = ["out", *(f"{prefix}x.grad" for prefix in prefixes)]
    return Function(
        name=name,
        export="norm_rotary",
        reference=eager,
        reference_name="torch's or diffusers' RMSNorm, diffusers' rotary embeddings and torch.cat",
        outputs=["out"],
        differentiable=leaves,
        batch_axes=dict.fromkeys(["x", "then_x", *by_sample, *more.pop("batched", ())], 0),
        cases=cases,
        claims=[
            Claim("bitwise", ["out"]),
            Claim("batch-invariant", by_sample, devices=["cpu"], unless=[BY_TORCH]),
            Claim("batch-invariant", by_sample, devices=["cuda"]),
            Claim("repeatable", ["out", *(f"{leaf}.grad" for leaf in leaves)]),
            *bounded_gradients(leaves, formula, sizes),
        ],
        **more,
    )


across, halves = partial(case, across=True), partial(case, across=True, rotation="halves")
mean, wide = partial(case, norm="diffusers_rms"), partial(case, norm="float_rms")
refusal = refusals_of(case("", (2, 5, 2)))

NORM_ROTARY = function(
    "norm_rotary",
    [""],
    [
        case("bf16", (3, 7, 3), tables="per channel", probe=True),
        case("fp32", (2, 9, 24), FP32),
        mean("fp32, complex", (2, 9, 3), FP32, rotation="complex"),
        mean("fp32, one head", (2, 40, 1), FP32),
        mean("fp32, heads of 64", (2, 9, 5), FP32, head_size=64),
        mean("fp32, few heads of 64", (1, 3, 1), FP32, head_size=64, tables=None),
        wide("a float32 weight", (2, 9, 5), tables="per channel"),
        wide("a float32 weight, once", (2, 9, 17), FP16, round_once=True),
        wide("a float32 weight, unrotated", (2, 9, 1), tables=None),
        across("across", (2, 9, 40), FP32),
        across("fp16, unrotated", (2, 19, 12), FP16, tables=None),
        across("small heads", (2, 19, 3), head_size=16),
        halves("halves", (2, 19, 5), FP32, head_size=64),
        case("widest", (1, 5, WIDEST // 128)),
        across("tall", (1, 70001, 1), head_size=16, edges=["past 65,535 rows"]),
        case("no positions", (2, 0, 2), tables=None, edges=["empty"]),
        across("Wan 14B", (1, 32760, 40), full=True),
        wide("Krea 2", (1, 4608, 48), tables="per channel", full=True),
        wide("Flux 3", (1, 4608, 24), tables="per channel", round_once=True, full=True),
        mean("Z-Image", (1, 4224, 30), rotation="complex", full=True),
        across(
            "2^31 elements",
            (4, 104900, 40),
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    controls=[
        Control("a single rounding", rounded_once, "bf16", "bitwise", "out"),
        Control("another pairing", in_real_arithmetic, "halves", "bitwise", "out"),
        Control("eager's gradient", eager, "bf16", "bounded", "x.grad"),
    ],
    refusals=[
        refusal("a float32 weight", "weight has dtype", weight=Tensor.float),
        refusal("a short table", "cos has shape (4, 64)", cos=lambda t: t[1:]),
        refusal("bfloat16 tables", "sin has dtype", sin=Tensor.bfloat16),
        refusal("a missing table", "expected both", sin=None),
        refusal("a table of three axes", "expected (positions, entries)", cos=lambda t: t[None]),
        refusal("a norm of small heads", "both to be 128", head_size=64, weight=lambda t: t[:64]),
        refusal("one rounding of rms", "it needs float_rms", round_once=True),
        refusal("half a second stream", "tuple of four", then=(None, None)),
        refusal("a head of 96", "head_size is 96", head_size=96),
        refusal("an unknown rotation", "choose from pairs", rotation="thirds"),
    ],
)

WITH_TABLES_PER_HEAD = function(
    "with_tables_per_head",
    [""],
    [
        halves("bf16", (3, 7, 3), head_size=64, tables="per head", probe=True),
        halves("fp32", (2, 7, 9), FP32, tables="per head"),
        across("pairs", (2, 7, 9), FP16, tables="per head"),
        halves("LTX-2", (1, 6144, 32), tables="per head", full=True),
    ],
    batched=["cos", "sin"],
)

WITH_THEN = function(
    "with_then",
    ["", "then_"],
    [
        mean("bf16", (3, 5, 2), then=5, then_tables=False, probe=True),
        case("fp32", (2, 3, 5), FP32, tables="per channel", then=18),
        mean("SD 3.5 Large", (2, 4096, 38), head_size=64, tables=None, then=333, full=True),
        case("Flux.1", (1, 512, 24), tables="per channel", then=4096, full=True),
        mean("Qwen-Image", (2, 100, 24), rotation="complex", then=4096, full=True),
    ],
    refusals=[
        refusals_of(case("", (2, 5, 2), then=3))(name, mentions, **edit)
        for name, mentions, edit in list[tuple[str, str, Arguments]](
            [
                ("no second x", "None for its x", {"then_x": None}),
                ("a short second table", "then's cos has shape", {"then_cos": lambda t: t[1:]}),
            ]
        )
    ],
    through=with_then,
)

SPEC = Spec(
    [NORM_ROTARY, WITH_TABLES_PER_HEAD, WITH_THEN],
    libraries=["diffusers"],
    modules=[
        "diffusers.models.embeddings",
        "diffusers.models.normalization",
        "diffusers.models.transformers.transformer_ltx2",
    ],
)
