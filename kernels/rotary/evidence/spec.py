"""What rotary is equal to, and the cases that show it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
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
    Implementation,
    Inputs,
    Refusal,
    Spec,
)

BF16, FP16, FP32, FP64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
DTYPES = {"bf16": BF16, "fp16": FP16, "fp32": FP32}
ONCE = 'rounding="once"'
OUTPUTS = ["q_out", "k_out"]
INPUT_GRADS, TABLE_GRADS = ["q.grad", "k.grad"], ["cos.grad", "sin.grad"]
# (batch, positions, heads, channels) of the workloads published by huggingface/kernels-benchmarks.
PUBLISHED = list(product((1, 2), (128, 512, 2048), (8, 32), (64, 128)))

Two = tuple[Tensor, Tensor]


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """a * b + c with one rounding, for float32. In float64 the product is exact."""
    exact, addend = a.double() * b.double(), c.double()
    total = exact + addend
    with torch.no_grad():
        # What the sum lost decides a tie that rounding twice would otherwise make.
        lost = (exact - (total - (total - exact))) + (addend - (total - exact))
        even = total.view(torch.int64) & 1 == 0
        nudge = even & (lost != 0) & lost.isfinite()
        step = total.nextafter(lost.sign() * torch.inf) - total
    return torch.where(nudge, total + step, total).float()


def eager_pairs(
    x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, conj: bool = False, rounding: str = "eager"
) -> Two:
    if rounding == "once":
        dtype = torch.promote_types(x1.dtype, cos.dtype)
        x1, x2, cos, sin = x1.float(), x2.float(), cos.float(), sin.float()
        if conj:
            return fma(x1, cos, x2 * sin).to(dtype), fma(x2, cos, -x1 * sin).to(dtype)
        return fma(x1, cos, -x2 * sin).to(dtype), fma(x1, sin, x2 * cos).to(dtype)
    if conj:
        return x1 * cos + x2 * sin, -x1 * sin + x2 * cos
    return x1 * cos - x2 * sin, x1 * sin + x2 * cos


def eager_qk(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False, **style: Any
) -> Two:
    pairs = cos.shape[-1]

    def rotate(x: Tensor) -> Tensor:
        if interleaved:
            x1, x2 = x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
            parts = [torch.stack(eager_pairs(x1, x2, cos, sin, **style), dim=-1).flatten(-2)]
        else:
            x1, x2 = x[..., :pairs], x[..., pairs : 2 * pairs]
            parts = list(eager_pairs(x1, x2, cos, sin, **style))
        rest = [x[..., 2 * pairs :]] if 2 * pairs < x.shape[-1] else []
        return torch.cat(parts + rest, dim=-1)

    return rotate(q), rotate(k)


def transformers_rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, **options: Any) -> Two:
    """Llama's function, and for tables narrower than the head GPT-NeoX's."""
    from transformers.models.gpt_neox import modeling_gpt_neox
    from transformers.models.llama import modeling_llama

    model = modeling_llama if cos.shape[-1] == q.shape[-1] else modeling_gpt_neox
    rotated: Two = model.apply_rotary_pos_emb(q, k, cos, sin, **options)
    return rotated


def returning(apply_rotary: Callable[..., None]) -> Implementation:
    def call(
        x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, conj: bool, in_place: bool, **style: Any
    ) -> Two:
        if in_place:
            out1, out2 = x1, x2 = [x.clone(memory_format=torch.contiguous_format) for x in (x1, x2)]
        else:
            out1, out2 = x1.new_empty(x1.shape), x2.new_empty(x2.shape)
        apply_rotary(x1, x2, cos, sin, out1, out2, conj, **style)
        return out1, out2

    return call


def eager_assigned(in_place: bool, **arguments: Any) -> Two:
    first, second = eager_pairs(**arguments)
    return first.to(arguments["x1"].dtype), second.to(arguments["x2"].dtype)


def in_dtype(dtype: torch.dtype, reference: Implementation) -> Implementation:
    """The reference with its intermediates kept in another dtype."""

    def call(**arguments: Any) -> list[Tensor]:
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        results = reference(**arguments | {name: t.to(dtype) for name, t in tensors.items()})
        return [result.to(tensors["cos"].dtype) for result in results]

    return call


def exact_table_gradients(reference: Implementation, inputs: Inputs) -> dict[str, Exact]:
    """Autograd through the reference in fp64. sum(|term|) is at most n * max|g| * max|x|."""
    arguments = {k: v for k, v in inputs.arguments.items() if k != "rounding"}
    wide = {name: arguments[name].detach().double() for name in ("q", "k", "cos", "sin")}
    tables = [wide["cos"].requires_grad_(), wide["sin"].requires_grad_()]
    grads = [grad.double() for grad in inputs.grads.values()]
    values = torch.autograd.grad(reference(**arguments | wide), tables, grads)

    def largest(tensors: Sequence[Tensor]) -> float:
        return max(float(t.nan_to_num(0, 0, 0).abs().max()) if t.numel() else 0 for t in tensors)

    rows = sum(wide[name].shape[:-1].numel() for name in ("q", "k"))
    terms = 2 * rows / max(tables[0].shape[:-1].numel(), 1)
    summing = terms**2 * 2.0**-52 * largest(grads) * largest([wide["q"], wide["k"]])
    info = torch.finfo(arguments["cos"].dtype)
    relative = info.eps / 2 + (2.0**-24 if info.bits < 32 else 0)
    return {
        name: Exact(value, value.abs().clamp(min=info.tiny) * relative + summing)
        for name, value in zip(TABLE_GRADS, values, strict=True)
    }


def claims(reference: Implementation) -> list[Claim]:
    bound = Bound(
        "the fp64 sum of the terms, rounded to float32 and then to the tables' dtype",
        partial(exact_table_gradients, reference),
    )
    every = [*OUTPUTS, *INPUT_GRADS, *TABLE_GRADS]
    return [
        Claim("bitwise", OUTPUTS),
        Claim("bitwise", INPUT_GRADS, unless=[ONCE]),
        Claim("batch-invariant", every),
        Claim("repeatable", every),
        Claim("portable", every),
        Claim("bounded", TABLE_GRADS, bound=bound),
    ]


def controls(reference: Implementation) -> list[Control]:
    single, narrow = in_dtype(FP32, reference), in_dtype(BF16, reference)
    return [
        Control("a single rounding", single, "bf16", "bitwise", "q_out"),
        Control("a single rounding of the gradient", single, "bf16", "bitwise", "k.grad"),
        Control("products in bfloat16", narrow, "fp32", "bounded", "cos.grad"),
        Control("eager's sum over the heads", reference, "fp32", "portable", "sin.grad"),
    ]


def qk_case(
    name: str,
    shape: Sequence[int],
    pairs: int,
    dtype: torch.dtype = BF16,
    *,
    k_heads: int | None = None,
    tables: torch.dtype | None = None,
    style: Arguments | None = None,
    **marks: Any,
) -> Case:
    """q is (batch, positions, heads, channels), and the tables (positions, 1, pairs)."""
    batch, positions, heads, channels = shape

    def make(draw: Draw) -> Arguments:
        return {
            "q": draw.normal(*shape, dtype=dtype),
            "k": draw.normal(batch, positions, k_heads or heads, channels, dtype=dtype),
            "cos": draw.normal(positions, 1, pairs, dtype=tables or dtype),
            "sin": draw.normal(positions, 1, pairs, dtype=tables or dtype),
            **(style or {}),
        }

    traits = [ONCE] if style and style.get("rounding") == "once" else []
    return Case(name, dtype, make, traits=traits, **marks)


def published_case(shape: Sequence[int]) -> Case:
    name = "cuda_B{}_S{}_H{}_D{}_R{}".format(*shape, shape[-1] // 2)
    return qk_case(name, shape, shape[-1] // 2, FP32, full=True)


def transformers_case(
    name: str,
    shape: Sequence[int],
    dtype: torch.dtype = BF16,
    *,
    columns: int | None = None,
    tables: torch.dtype | None = None,
    **marks: Any,
) -> Case:
    """q and k are transposed views, as in attention. The two halves of a table differ."""
    batch, positions, heads, channels = shape

    def make(draw: Draw) -> Arguments:
        def heads_first(count: int) -> Tensor:
            x = draw.normal(batch, positions, count, channels, dtype=dtype).transpose(1, 2)
            return x.contiguous() if columns else x

        table = partial(draw.normal, batch, positions, columns or channels, dtype=tables or dtype)
        return {"q": heads_first(heads), "k": heads_first(2), "cos": table(), "sin": table()}

    return Case(name, dtype, make, **marks)


def pairs_case(
    name: str,
    shape: Sequence[int],
    dtype: torch.dtype = BF16,
    *,
    tables: torch.dtype | None = None,
    style: Arguments | None = None,
    **marks: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        x1, x2 = draw.normal(2, *shape, dtype=dtype)
        cos, sin = draw.normal(2, shape[1], 1, shape[-1], dtype=tables or dtype)
        options = {"conj": False, "in_place": True} | (style or {})
        return {"x1": x1, "x2": x2, "cos": cos, "sin": sin, **options}

    return Case(name, dtype, make, **marks)


def refusal(case: Case, name: str, mentions: str, **edits: Any) -> Refusal:
    def make(draw: Draw) -> Arguments:
        arguments = case.make(draw)
        return arguments | {key: edit(arguments.get(key)) for key, edit in edits.items()}

    return Refusal(name, make, ValueError, mentions)


def both(edit: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    return {"cos": edit, "sin": edit}


H3_SHAPE, H3_PAIRS = (1, 32768, 56, 128), 48
_SMALL = (3, 9, 4, 40)
_CONJ, _NEIGHBOURS, _ONCE = {"conj": True}, {"interleaved": True}, {"rounding": "once"}
_qk_refusal = partial(refusal, qk_case("", (2, 5, 3, 8), 4))

ROTATE_QK = Function(
    name="rotate_qk",
    reference=eager_qk,
    reference_name="(x1 * cos - x2 * sin, x1 * sin + x2 * cos) in eager PyTorch",
    outputs=OUTPUTS,
    differentiable=["q", "k", "cos", "sin"],
    batch_axes=dict.fromkeys(("q", "k", "cos", "sin", *OUTPUTS, *INPUT_GRADS, *TABLE_GRADS), -3),
    cases=[
        qk_case("bf16", _SMALL, 16, k_heads=2, probe=True),
        qk_case("fp16", _SMALL, 8, FP16, style=_NEIGHBOURS | _CONJ, probe=True),
        qk_case("fp32", _SMALL, 20, FP32, probe=True),
        qk_case("fp32 tables", _SMALL, 12, tables=FP32, style=_NEIGHBOURS, probe=True),
        qk_case("fp32 tables, fp16", _SMALL, 16, FP16, tables=FP32),
        qk_case("bf16 tables, fp32", _SMALL, 16, FP32, tables=BF16),
        qk_case("fp16 tables, bf16", _SMALL, 16, tables=FP16),
        qk_case("fp64", _SMALL, 16, FP64, style=_CONJ),
        *(qk_case(f"once {k}", _SMALL, 16, v, style=_ONCE) for k, v in DTYPES.items()),
        qk_case("once conj fp32", _SMALL, 16, FP32, style=_ONCE | _CONJ | _NEIGHBOURS),
        *(qk_case(f"odd {k}", (2, 9, 3, 13), 5, v, edges=["odd width"]) for k, v in DTYPES.items()),
        qk_case("odd interleaved", (2, 9, 3, 13), 5, style=_NEIGHBOURS, edges=["odd width"]),
        qk_case("H3 heads", (1, 5, 56, 128), H3_PAIRS),
        qk_case("long rows", (1, 3, 1, 4400), 2104),
        qk_case("tall", (1, 70001, 1, 2), 1, edges=["past 65,535 rows"]),
        qk_case("no pairs", _SMALL, 0, edges=["empty"]),
        qk_case("no positions", (2, 0, 3, 16), 8, edges=["empty"]),
        qk_case("no batch", (0, 4, 3, 16), 8, edges=["empty"]),
        *map(published_case, PUBLISHED),
        qk_case("H3", H3_SHAPE, H3_PAIRS, full=True),
        qk_case("interleaved fp16", (1, 4097, 24, 128), 64, FP16, style=_NEIGHBOURS, full=True),
        qk_case("fp32 tables, 4097", (1, 4097, 56, 128), H3_PAIRS, tables=FP32, full=True),
        qk_case(
            "2^31 elements",
            (1, 299600, 56, 128),
            H3_PAIRS,
            k_heads=1,
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    claims=claims(eager_qk),
    controls=[
        *controls(eager_qk),
        Control("fused products", partial(eager_qk, rounding="once"), "fp32", "bitwise", "q_out"),
    ],
    refusals=[
        _qk_refusal("too many columns", "at most 4 columns", **both(lambda t: t.repeat(1, 1, 2))),
        _qk_refusal("tables without an axis for the heads", "broadcast", **both(Tensor.squeeze)),
        _qk_refusal("k of other positions", "broadcast to k", k=lambda k: k[:, 1:]),
        _qk_refusal("sin of another shape", "sin has shape", sin=lambda sin: sin[:1]),
        _qk_refusal("sin of another dtype", "sin has dtype", sin=Tensor.float),
        _qk_refusal("k of another dtype", "k has dtype", k=Tensor.half),
        _qk_refusal("integers", "q has dtype", q=Tensor.int),
        _qk_refusal("an unknown rounding", "rounding is 'fast'", rounding=lambda _: "fast"),
    ],
)

APPLY_ROTARY_TRANSFORMERS = Function(
    name="apply_rotary_transformers",
    reference=transformers_rotary,
    reference_name="transformers' apply_rotary_pos_emb",
    outputs=OUTPUTS,
    differentiable=["q", "k", "cos", "sin"],
    batch_axes=dict.fromkeys(ROTATE_QK.batch_axes, -2),
    cases=[
        transformers_case("bf16", (3, 9, 4, 32), probe=True),
        transformers_case("fp32", (3, 9, 4, 24), FP32, columns=16, probe=True),
        transformers_case("fp16", (3, 9, 4, 32), FP16),
        transformers_case("fp32 tables", (3, 9, 4, 32), tables=FP32),
        transformers_case("half of the head", (2, 9, 4, 32), columns=16),
        transformers_case("odd", (2, 9, 3, 13), columns=6, edges=["odd width"]),
        transformers_case("no positions", (2, 0, 4, 16), edges=["empty"]),
        transformers_case("70001", (1, 70001, 8, 128), full=True, edges=["past 65,535 rows"]),
    ],
    claims=claims(transformers_rotary),
    controls=controls(transformers_rotary),
    refusals=[
        refusal(transformers_case("", (1, 5, 3, 8), columns=3), "odd tables", "an even number"),
        refusal(transformers_case("", (1, 5, 3, 8), columns=10), "wide tables", "at most 8"),
    ],
)

APPLY_ROTARY = Function(
    name="apply_rotary",
    reference=eager_assigned,
    reference_name=ROTATE_QK.reference_name,
    through=returning,
    outputs=["out1", "out2"],
    differentiable=[],
    batch_axes=dict.fromkeys(("x1", "x2", "cos", "sin", "out1", "out2"), -3),
    cases=[
        pairs_case("bf16", (3, 9, 4, 16), style={"in_place": False}, probe=True),
        pairs_case("fp32", (3, 9, 4, 16), FP32, style=_CONJ, probe=True),
        pairs_case("fp16", (3, 9, 4, 16), FP16),
        pairs_case("fp32 tables", (3, 9, 4, 16), tables=FP32),
        pairs_case("once", (3, 9, 4, 16), FP32, style=_ONCE),
        pairs_case("odd", (2, 9, 3, 5), edges=["odd width"]),
        pairs_case("no positions", (2, 0, 3, 8), edges=["empty"]),
        pairs_case("70001", (1, 70001, 8, 64), full=True, edges=["past 65,535 rows"]),
    ],
    claims=[
        Claim(kind, ["out1", "out2"])
        for kind in ("bitwise", "batch-invariant", "repeatable", "portable")
    ],
    controls=[
        Control("a single rounding", in_dtype(FP32, eager_assigned), "bf16", "bitwise", "out1")
    ],
    refusals=[
        refusal(pairs_case("", (1, 5, 3, 8)), "short tables", "broadcast", **both(lambda t: t[1:]))
    ],
)

SPEC = Spec(
    [ROTATE_QK, APPLY_ROTARY_TRANSFORMERS, APPLY_ROTARY],
    libraries=["transformers"],
    modules=[f"transformers.models.{name}.modeling_{name}" for name in ("gpt_neox", "llama")],
)
