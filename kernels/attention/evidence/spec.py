"""What attention is equal to: torch's own function, on the same arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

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
    Refusal,
    Spec,
)
from samebits.spec_parts.attention import GRADS, exact_attention, sdpa, two_heads

Shape = tuple[int, int, int, int]  # Batch, heads, queries and keys.
Mask = Callable[[Draw, Shape, torch.dtype], Arguments]

BF16, FP16 = torch.bfloat16, torch.float16
DTYPES = {"bf16": BF16, "fp16": FP16}
FLASH = {"backend": SDPBackend.FLASH_ATTENTION.name}
BLIND = "queries that see no key"


def stock(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    seen: Tensor | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    enable_gqa: bool = False,
    **_: Any,
) -> Tensor:
    if seen is not None:
        mask = seen[:, None, None] & seen[:, None, :, None]
    return sdpa(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)


def in_float32(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return stock(q.float(), k.float(), v.float(), **options).to(q.dtype)


def without_mask(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Tensor:
    return sdpa(q, k, v)


def exact(inputs: Inputs) -> dict[str, Exact]:
    given = inputs.arguments
    q, k, v = (two_heads(given[name]).double() for name in "qkv")
    scale, mask = given.get("scale", q.shape[2] ** -0.5), given.get("mask")
    if given.get("is_causal"):
        mask = q.new_ones(q.shape[1], k.shape[1], dtype=torch.bool).tril()
    if mask is not None:
        mask = mask.expand(*given["q"].shape[:3], -1)

    def logits(q: Tensor, k: Tensor, rows: slice) -> Tensor:
        scores: Tensor = (scale * q) @ k.mT
        if mask is None:
            return scores
        part = two_heads(mask[:, :, rows])
        return scores.where(part, -math.inf) if part.dtype == torch.bool else scores + part

    return exact_attention(q, k, v, two_heads(inputs.grads["out"]).double(), logits)


def prefixes(draw: Draw, batch: int, length: int) -> Tensor:
    """Lets each sample see its first rows. The last one sees all but 3%."""
    counts = (torch.arange(batch, device=draw.device) + 1) * (length * 97 // 100) // batch
    return torch.arange(length, device=draw.device) < counts[:, None]


def additive(seen: Tensor, dtype: torch.dtype, hidden: float) -> Tensor:
    return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, hidden)


def band(draw: Draw, shape: Shape) -> Tensor:
    queries, keys = (torch.arange(count, device=draw.device) for count in shape[2:])
    return (queries[:, None] * shape[3] // shape[2] - keys).abs() < shape[3] // 8


def with_holes(mask: Tensor) -> Tensor:
    mask[5::300] = False
    return mask


MASKS: dict[str, Mask] = {
    "no mask": lambda draw, shape, dtype: {},
    "padded keys": lambda draw, shape, dtype: {
        "mask": prefixes(draw, shape[0], shape[3])[:, None, None]
    },
    "keys padded on the left": lambda draw, shape, dtype: {
        "mask": additive(prefixes(draw, shape[0], shape[3]).flip(1), dtype, -math.inf)[
            :, None, None
        ]
    },
    "a bias per key": lambda draw, shape, dtype: {
        "mask": draw.normal(*shape[:2], 1, shape[3], dtype=dtype)
    },
    "a random mask": lambda draw, shape, dtype: {"mask": draw.uniform(1, 1, *shape[2:]) < 0.5},
    "a dense bias": lambda draw, shape, dtype: {"mask": draw.normal(1, *shape[1:], dtype=dtype)},
    "a band": lambda draw, shape, dtype: {"mask": band(draw, shape)},
    "a band with holes": lambda draw, shape, dtype: {"mask": with_holes(band(draw, shape))},
    "the lowest value": lambda draw, shape, dtype: {
        "mask": additive(with_holes(band(draw, shape)), dtype, torch.finfo(dtype).min)
    },
    "causal": lambda draw, shape, dtype: {"is_causal": True},
    "padded rows": lambda draw, shape, dtype: {"seen": prefixes(draw, shape[0], shape[3])},
}
_BLINDING = ("a band with holes", "the lowest value", "padded rows")


def as_projected(x: Tensor) -> Tensor:
    return x


def case(
    name: str,
    shape: Shape,
    mask: str = "no mask",
    dtype: torch.dtype = BF16,
    size: int = 128,
    *,
    group: int = 1,
    options: Arguments | None = None,
    layout: Callable[[Tensor], Tensor] = as_projected,
    **marks: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        batch, heads, queries, keys = shape
        sizes = {"q": (queries, heads), "k": (keys, heads // group), "v": (keys, heads // group)}
        tensors = {
            name: layout(draw.normal(batch, *each, size, dtype=dtype).transpose(1, 2))
            for name, each in sizes.items()
        }
        grouping = {"enable_gqa": True} if group > 1 else {}
        return tensors | MASKS[mask](draw, shape, dtype) | grouping | (options or {})

    return Case(name, dtype, make, traits=[BLIND] * (mask in _BLINDING), **marks)


OURS: Arguments = {"repeatable": True, "even_if_slower": True}
SHARP = "another scale"  # Its scores spread so widely that cuDNN's own gradients are off by 0.0049.
PORTABLE = OURS | {"portable": True}
ours = partial(case, options=OURS)
real = partial(case, options=OURS, full=True, differentiable=False)
flash = partial(case, options=FLASH, full=True)


def every_kind() -> list[Case]:
    """Makes cases of four million outputs, since a wrong row sum changes few in a million."""
    return [
        ours(
            f"{mask}, {label}, heads of {size}",
            (2, 1536 // size, 1333 if mask in ("causal", "padded rows") else 1400, 1333),
            mask,
            dtype,
            size,
            full=True,
        )
        for mask, (label, dtype), size in product(MASKS, DTYPES.items(), (64, 128))
    ]


def hidden_extreme(name: str, value: float) -> Case:
    """Makes a case with that value in a tile of k or v which the mask hides."""
    padded = real(f"{value} in a hidden tile of {name}", (2, 12, 1400, 1333), "padded keys")

    def make(draw: Draw) -> Arguments:
        arguments = padded.make(draw)
        arguments[name][0, 3, 1200, 5] = value
        return arguments

    return replace(padded, make=make)


def underflowing(label: str, size: int) -> Case:
    """Makes a case with scores far apart and zeros in v, so that subnormal weights show."""
    name = f"flash, subnormal weights, {label}, heads of {size}"
    plain = flash(name, (2, 1536 // size, 1400, 1333), dtype=DTYPES[label], size=size)

    def make(draw: Draw) -> Arguments:
        given = plain.make(draw)
        return given | {"q": 60 * given["q"], "v": given["v"].where(given["v"].abs() > 1, 0)}

    return replace(plain, make=make)


def sequence_first(x: Tensor) -> Tensor:
    return x.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3)


def refusal(name: str, error: type[Exception], mentions: str, **changes: Any) -> Refusal:
    padded = case("", (1, 2, 9, 9), "padded rows")
    return Refusal(name, lambda draw: padded.make(draw) | changes, error, mentions)


_FOLLOWS_TORCH = "torch may choose another kernel for it, and the op follows; two cases have such"

ATTENTION = Function(
    name="attention",
    reference=stock,
    reference_name="torch's scaled_dot_product_attention",
    outputs=["out"],
    differentiable=["q", "k", "v"],
    batch_axes={},
    cases=[
        ours("ragged", (3, 2, 70, 141), probe=True),
        ours("a random mask", (1, 2, 131, 77), "a random mask", FP16, 64, probe=True),
        ours("padded rows", (2, 1, 300, 300), "padded rows"),
        case("portable", (2, 1, 150, 300), "padded keys", options=PORTABLE),
        ours("causal", (2, 2, 141, 141), "causal"),
        ours("one query", (1, 2, 1, 130)),
        ours("strided channels", (1, 2, 70, 141), layout=lambda x: x.mT.contiguous().mT),
        ours("contiguous", (2, 3, 200, 5), layout=Tensor.contiguous, full=True),
        case("a scale", (1, 24, 1400, 1333), options=OURS | {"scale": 0.3}, full=True),
        case(SHARP, (1, 24, 1400, 1333), options=OURS | {"scale": 0.9}, full=True),
        ours("sequence first", (2, 3, 200, 300), layout=sequence_first, full=True),
        *every_kind(),
        *map(hidden_extreme, "kkkvv", (math.nan, math.inf, 1e7, math.nan, math.inf)),
        *(
            case(
                f"{mask}, portable",
                (2, 3, 700, 700),
                mask,
                dtype,
                size,
                options=PORTABLE,
                full=True,
            )
            for mask, dtype, size in (
                ("no mask", BF16, 128),
                ("causal", BF16, 128),
                ("a band", FP16, 64),
                ("a dense bias", FP16, 128),
                ("padded rows", BF16, 64),
            )
        ),
        case(
            "torch's forward", (1, 3, 700, 500), "a band", options={"repeatable": True}, full=True
        ),
        real("a random mask in whole loads", (2, 12, 1400, 1328), "a random mask"),
        real("grouped heads", (2, 12, 1400, 1333), group=3),
        real("causal, 32 over 8 x 8192", (1, 32, 8192, 8192), "causal", group=4),
        real("few queries", (8, 256, 16, 2048)),
        ours("56 x 4097", (1, 56, 4097, 4097), full=True),
        ours("8 x 32768", (1, 8, 32768, 32768), full=True),
        real("40 x 32760", (1, 40, 32760, 32760)),
        real("HunyuanVideo", (1, 16, 51275, 51275), "padded rows"),
        real("70001 queries", (1, 2, 70001, 300), edges=["past 65,535 rows"]),
        real("2^31 elements", (220, 100, 770, 130), edges=["past 2^31 elements"]),
    ],
    claims=[
        Claim("bitwise", ["out"]),
        Claim(
            "bounded",
            GRADS,
            devices=["cuda"],
            bound=Bound(
                "against fp64: at most 1.5 times torch's error, and a relative error of at most "
                "0.004, or 0.005 where the scores spread as widely as 10",
                exact,
                times_reference={BF16: 1.5, FP16: 1.5},
                relative=lambda case: 0.005 if case.name == SHARP else 0.004,
            ),
            unless=[BLIND],
        ),
        Claim("repeatable", ["out", *GRADS]),
    ],
    controls=[
        Control("attention in float32", in_float32, "ragged", "bitwise", "out"),
        Control("no mask", without_mask, "padded rows", "bitwise", "out"),
        Control(
            "no mask's gradient", without_mask, "a band, bf16, heads of 64", "bounded", "k.grad"
        ),
        Control("torch's backward", stock, "8 x 32768", "repeatable", "q.grad"),
    ],
    refusals=[
        refusal("a list for v", TypeError, "v is a list", v=[1.0]),
        refusal("seen as numbers", ValueError, "seen is torch.float32", seen=torch.ones(1, 9)),
        refusal("seen and a mask", ValueError, "only one", mask=torch.ones(9, 9)),
    ],
    exempt=dict.fromkeys(
        ["layout: transposed", "layout: sliced", "layout: unaligned", "layout: expanded"],
        _FOLLOWS_TORCH,
    )
    | {"values: subnormals": "cuDNN flushes its sums at every tile, and we only at the end"},
)


def as_in_cases(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Takes the cases' short names, and the name of a backend for torch to prefer."""

    def call(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        backend: str | None = None,
        **options: Any,
    ) -> Tensor:
        if backend is None:
            return function(q, k, v, mask, **options)
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return function(q, k, v, mask, **options)

    return call


SDPA = Function(
    name="scaled_dot_product_attention",
    reference=as_in_cases(sdpa),
    reference_name=ATTENTION.reference_name,
    through=as_in_cases,
    outputs=["out"],
    differentiable=[],
    batch_axes={},
    cases=[
        case("small", (3, 2, 70, 141), probe=True),
        case("float32", (1, 2, 9, 9), dtype=torch.float32),
        case("causal", (1, 2, 9, 9), "causal", full=True),
        case("causal with more keys", (1, 2, 9, 20), "causal", full=True),
        case("heads of 40", (1, 2, 9, 9), size=40, full=True),
        case("grouped heads", (1, 4, 9, 9), group=2, full=True),
        case("24 x 4608", (1, 24, 4608, 4608), full=True),
        case("cross attention", (1, 12, 32760, 512), full=True),
        case("padded keys", (2, 32, 6144, 1024), "padded keys", full=True),
        *(
            flash(
                f"flash, {mask}, {label}, heads of {size}",
                (2, 1536 // size, 1333 if mask == "causal" else 1400, 1333),
                mask,
                dtype,
                size,
            )
            for mask, (label, dtype), size in product(
                ("no mask", "causal"), DTYPES.items(), (64, 128)
            )
        ),
        *(underflowing(label, size) for label, size in product(DTYPES, (64, 128))),
        flash("flash, a scale", (1, 24, 1400, 1400), options=FLASH | {"scale": 0.9}),
        flash("flash, split keys", (1, 12, 1024, 8192)),
        flash("flash, grouped heads", (2, 12, 1400, 1333), group=3),
        flash("flash, causal, 32 over 8 x 8192", (1, 32, 8192, 8192), "causal", group=4),
        flash("flash, 8 x 32760", (1, 8, 32760, 32760)),
    ],
    claims=[Claim("bitwise", ["out"])],
    controls=[Control("attention in float32", in_float32, "small", "bitwise", "out")],
    exempt=dict.fromkeys(
        ["layout", "size", "values", "purity", "streams"], "`attention` has this check"
    ),
)

SPEC = Spec([ATTENTION, SDPA])
