"""What temporal-attention is held to, and the cases that show it.

The "recorded" layouts, the four edge cases and their int8 limits are those that the temporal
overlay on comfy-kitchen published. Exact values are float64, of every row of two heads.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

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
from samebits.spec_parts.attention import (
    GRADS,
    STRIP,
    by_norm,
    exact_attention,
    sdpa,
    strips,
    two_heads,
)

BF16, FP16 = torch.bfloat16, torch.float16
SIZE, BLOCK = 128, 64
BIASED, UNBIASED, SHORT_AND_UNBIASED = (
    "a policy or a mask",
    "no policy",
    "no policy and under 32768 rows",
)
OUTLIERS = "outliers"
PARTLY_TORCH = "exact rows"
BY_FORMULA, BY_FRAMES = "the formula as its oracle", "framewise calls as its oracle"


@dataclass(frozen=True)
class Policy:
    """The fields of a TemporalPolicy, and the bias that they mean."""

    source_start: int
    source_stop: int
    target_start: int
    target_stop: int
    source_frame_rows: int
    target_frame_rows: int
    frame_times: tuple[float, ...]
    strength: float = 2.0
    window: float = 0.2
    falloff: float = 0.25
    cap: float = 6.0
    source_frame_times: tuple[float, ...] | None = None

    def by_frame(self, like: Tensor) -> Tensor:
        """For each frame of the target, the bias of every key."""
        times = torch.tensor(self.frame_times, dtype=torch.float64, device=like.device)
        of_source = times.new_tensor(self.source_frame_times or self.frame_times)
        excess = ((times[:, None] - of_source).abs() - self.window).relu()
        table = -(self.strength * (excess / self.falloff) ** 2).clamp(max=self.cap)
        bias = like.new_zeros(len(times), like.shape[-2])
        keys = slice(self.source_start, self.source_stop)
        bias[:, keys] = table.repeat_interleave(self.source_frame_rows, dim=1)
        return bias

    def of_rows(self, rows: slice, like: Tensor) -> Tensor:
        row = torch.arange(like.shape[-2], device=like.device)[rows]
        inside = (self.target_start <= row) & (row < self.target_stop)
        frame = (row - self.target_start) // self.target_frame_rows
        return self.by_frame(like)[frame * inside].where(inside[:, None], 0)


def laid_out(sa: int, rs: int, ta: int, rt: int, frames: int, *, h3: bool = True) -> Policy:
    """With H3's frame times, or with the recorded ones, whose bias is only ever 0 or -cap."""
    starts = [i // 5 * 17 + max(i % 5 * 4 - 3, 0) if h3 else i * 17 for i in range(frames)]
    times = tuple(start / 24 for start in starts)
    return Policy(sa, sa + frames * rs, ta, ta + frames * rt, rs, rt, times)


def with_guide(policy: Policy, *times: float) -> Policy:
    stop = policy.source_start + len(times) * policy.source_frame_rows
    return replace(policy, source_stop=stop, source_frame_times=times)


_MEDIUM = laid_out(128, 64, 581, 96, 7, h3=False)
POLICIES = {
    "recorded small": laid_out(9, 5, 29, 7, 3, h3=False),
    "recorded medium": _MEDIUM,
    "steep and low": replace(_MEDIUM, strength=10.0, cap=0.01),
    "gentle and high": replace(_MEDIUM, strength=0.1, cap=30.0),
    "no strength": replace(_MEDIUM, strength=0.0, window=0.0),
    "no cap": replace(_MEDIUM, cap=0.0),
    "short": laid_out(3, 4, 30, 9, 5),
    "H3 times": laid_out(10, 25, 190, 70, 7),
    "a shorter guide": with_guide(laid_out(5, 31, 70, 14, 7), 0.25, 0.5),
    "a longer guide": with_guide(laid_out(3, 9, 75, 40, 2), *(i / 8 for i in range(7))),
    "wide frames": replace(laid_out(0, 135, 410, 130, 3), window=0.0, falloff=0.1),
    "a row per frame": replace(laid_out(0, 1, 230, 1, 230), strength=1e4, cap=1e9),
    "32768": laid_out(1024, 321, 7488, 1264, 20),
    "42836": laid_out(1024, 321, 8516, 1560, 22),
    "116883": laid_out(1024, 209, 24435, 864, 107),
}


def by_policy_name(function: Callable[..., Any], **fixed: Any) -> Implementation:
    """A case names its policy, because only the loaded kernel has the class."""
    kind = getattr(sys.modules[function.__module__], "TemporalPolicy", Policy)
    policies = {name: kind(**asdict(policy)) for name, policy in POLICIES.items()}

    def call(q: Tensor, k: Tensor, v: Tensor, policy: str | None, **options: Any) -> Any:
        if "key_mask" in options:  # Here "mask" is Sol's output.
            options["mask"] = options.pop("key_mask")
        return function(q, k, v, None if policy is None else policies[policy], **options, **fixed)

    return call


def aligned(mask: Tensor) -> Tensor:
    """cuDNN faults on a mask whose rows are not aligned to 16 bytes."""
    return pad(mask, (0, 8 - mask.shape[-1] % 8))[..., : mask.shape[-1]]


def added(mask: Tensor, like: Tensor) -> Tensor:
    return (mask.float().log() if mask.dtype == torch.bool else mask).to(like.dtype)


def framewise(q: Tensor, k: Tensor, v: Tensor, policy: Policy, scale: float | None) -> Tensor:
    """A call for each frame of the target, and one each for the rows before and after it."""
    start, stop = policy.target_start, policy.target_stop
    frames = q[:, :, start:stop].split(policy.target_frame_rows, dim=2)
    masks = aligned(policy.by_frame(k))[:, None, None, None]
    calls = [(q[:, :, :start], None), *zip(frames, masks, strict=True), (q[:, :, stop:], None)]
    return torch.cat([sdpa(x, k, v, mask, scale=scale) for x, mask in calls if x.shape[2]], dim=2)


def readable(x: Tensor) -> Tensor:
    """Copies rows that are contiguous but not aligned, on which torch's GPU kernels fault."""
    is_aligned = x.storage_offset() % 8 == 0 and all(step % 8 == 0 for step in x.stride()[:3])
    return x.clone() if x.is_cuda and x.stride(3) == 1 and not is_aligned else x


def stock(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: str | Policy | None,
    scale: float | None = None,
    key_mask: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """torch's own attention: with the whole bias as a mask while that is small."""
    if q.numel() == 0:
        return q + k + v  # cuDNN would return None.
    policy = POLICIES[policy] if isinstance(policy, str) else policy
    if key_mask is not None:
        bias = added(key_mask, k) + (policy.of_rows(slice(None), k) if policy else 0)
        return sdpa(q, k, v, aligned(bias), scale=scale)
    if policy is None:
        return sdpa(*map(readable, (q, k, v)), scale=scale)
    if q.shape[2] > 2 * STRIP:
        out = framewise(q, k, v, policy, scale)
        return out.contiguous() if q.is_contiguous() else torch.empty_like(q).copy_(out)
    return sdpa(q, k, v, aligned(policy.of_rows(slice(None), k)), scale=scale)


def with_full_mask(dense: Callable[..., Tensor]) -> Implementation:
    def call(q: Tensor, **others: Any) -> tuple[Tensor, Tensor]:
        blocks = math.ceil(q.shape[2] / BLOCK)
        return dense(q, **others), q.new_ones((*q.shape[:2], blocks, blocks), dtype=torch.bool)

    return call


def with_wrong_window(q: Tensor, k: Tensor, v: Tensor, policy: str, **options: Any) -> Tensor:
    return stock(q, k, v, replace(POLICIES[policy], window=0.3), **options)


def in_float32(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return stock(q.float(), k.float(), v.float(), **options).to(q.dtype)


class Oracle:
    """The mathematics, on two heads of a call."""

    def __init__(self, inputs: Inputs) -> None:
        self.options = inputs.arguments
        self.q, self.k, self.v = (two_heads(self.options[name]).double() for name in "qkv")
        self.grad = two_heads(inputs.grads["out"]).double() if inputs.grads else None
        self.policy = POLICIES.get(self.options["policy"])
        self.scale = self.options.get("scale", SIZE**-0.5)

    def logits(self, q: Tensor, k: Tensor, rows: slice) -> Tensor:
        logits: Tensor = (self.scale * q) @ k.mT
        if "key_mask" in self.options:
            logits = logits + added(two_heads(self.options["key_mask"]), k)
        return logits + self.policy.of_rows(rows, k) if self.policy else logits

    def dense(self) -> dict[str, Exact]:
        return exact_attention(self.q, self.k, self.v, self.grad, self.logits)

    def by_frames(self) -> dict[str, Exact]:
        assert self.policy
        out = framewise(self.q[None], self.k[None], self.v[None], self.policy, self.scale)
        return {"out": by_norm(out[0])}

    def block_means(self, x: Tensor) -> Tensor:
        return torch.stack([rows.mean(1) for rows in x.split(BLOCK, dim=1)], dim=1)

    def block_logits(self) -> tuple[Tensor, Tensor]:
        """Sol's z, in base e, and the deviation that tau counts."""
        q, k = self.scale * self.block_means(self.q), self.block_means(self.k)
        centred = k - k.mean(1, keepdim=True)
        variance = q.square() @ centred.square().mean(1)[..., None]
        return q @ centred.mT, (variance + 1e-6 * math.log(2) ** 2).sqrt()

    def mask(self) -> dict[str, Exact]:
        z, deviation = self.block_logits()
        block = torch.arange(z.shape[1], device=z.device)
        always = ((block[:, None] - block).abs() <= 1) | self.options.get("exact", False)
        always[:, slice(*self.options.get("sink_keys", (0, 0)))] = True
        always[slice(*self.options.get("sink_queries", (0, 0)))] = True
        if spans := self.options.get("exact_rows"):
            always[:, spans[0][0] // BLOCK : math.ceil(spans[-1][1] / BLOCK)] = True
        always[:, : math.ceil(self.policy.target_start / BLOCK) if self.policy else 0] = True
        margin = z / deviation - self.options.get("tau", 1.3)
        either_way = (margin.abs() < 1e-4) & ~always
        return {
            "mask": Exact((always | (margin > 0)).double(), either_way.double(), part=two_heads)
        }

    def sparse(self) -> dict[str, Exact]:
        """Attention in which each key of an approximated block has that block's logit."""
        z, mask = self.block_logits()[0], two_heads(self.options["mask"])
        block = torch.arange(self.q.shape[1], device=z.device) // BLOCK
        centred, outs = self.k - self.block_means(self.k).mean(1, keepdim=True), []
        is_dense = torch.zeros_like(block, dtype=torch.bool)
        for start, stop in self.options.get("exact_rows", ()):
            is_dense[start:stop] = True
        for rows in strips(self.q.shape[1]):
            logits = self.logits(self.q[:, rows], centred, rows)
            exact, rough = (x[:, block[rows]][..., block] for x in (mask, z))
            outs.append(logits.where(exact | is_dense[rows, None], rough).softmax(-1) @ self.v)
        return {"out": by_norm(torch.cat(outs, 1))}


def oracle(method: Callable[[Oracle], dict[str, Exact]]) -> Callable[[Inputs], dict[str, Exact]]:
    return lambda inputs: method(Oracle(inputs))


def normal(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
    return [draw.normal(*shape, SIZE, dtype=dtype) for _ in "qkv"]


def projected(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
    """Views of one fused projection, as a model has them."""
    fused = draw.normal(shape[0], shape[2], 3, shape[1], SIZE, dtype=dtype)
    return list(fused.permute(2, 0, 3, 1, 4))


def outliers(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
    """The keys have one channel eight times the others, and a mean."""
    q, k, v = normal(draw, shape, dtype)
    k[..., 5] *= 8
    return [q, k + draw.normal(SIZE, dtype=dtype, scale=4), v]


def unbalanced(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
    """As norms' weights make them: four channels of k 30 times larger, and of q as much smaller."""
    q, k, v = normal(draw, shape, dtype)
    q[..., 3:7] /= 30
    k[..., 3:7] *= 30
    v[..., 9] = 30 * v[..., 9] + 100
    return [q, k, v]


def large_rows(which: int, factor: float) -> Callable[..., list[Tensor]]:
    """One row in a hundred of q, k or v, in the first head."""

    def values(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
        tensors = normal(draw, shape, dtype)
        tensors[which][:, 0, 5::100] *= factor
        return tensors

    return values


def with_keys(count: int) -> Callable[..., list[Tensor]]:
    def values(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
        return [normal(draw, shape, dtype)[0], *normal(draw, (*shape[:2], count), dtype)[1:]]

    return values


def padding(draw: Draw, k: Tensor) -> Tensor:
    """It hides the whole first tile of a long sequence, and a few keys further on."""
    key = torch.arange(k.shape[2], device=draw.device)
    seen = (key >= k.shape[2] // 5) & ((key < k.shape[2] // 2) | (key > k.shape[2] // 2 + 9))
    return seen.expand(*k.shape[:2], 1, -1).contiguous()


def additive(draw: Draw, k: Tensor) -> Tensor:
    entries = draw.normal(*k.shape[:2], 1, k.shape[2], dtype=k.dtype, scale=0.5)
    return entries.masked_fill(~padding(draw, k), -10000)


def smooth(draw: Draw, shape: tuple[int, int, int], dtype: torch.dtype) -> list[Tensor]:
    """Lines between random points 256 rows apart, which q and k share, and noise of 0.3."""
    row = torch.arange(shape[2], device=draw.device)
    points = draw.normal(2, *shape[:2], shape[2] // 256 + 2, SIZE, dtype=torch.float32)
    share = (row % 256 / 256)[:, None]
    lines = points[..., row // 256, :] * (1 - share) + points[..., row // 256 + 1, :] * share
    noise = partial(draw.normal, *shape, SIZE, dtype=torch.float32, scale=0.3)
    return [(lines[which] + noise()).to(dtype) for which in (0, 0, 1)]


def case(
    name: str,
    shape: tuple[int, int, int],
    policy: str | None,
    dtype: torch.dtype = BF16,
    *,
    values: Callable[..., list[Tensor]] = normal,
    options: Arguments | None = None,
    gradients: bool = False,
    oracle: str = BY_FORMULA,
    mask: Callable[[Draw, Tensor], Tensor] | None = None,
    has_outliers: bool = False,
    **marks: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        tensors = dict(zip("qkv", values(draw, shape, dtype), strict=True))
        tensors |= {"key_mask": mask(draw, tensors["k"])} if mask else {}
        return tensors | {"policy": policy} | (options or {})

    unbiased = [UNBIASED, SHORT_AND_UNBIASED] if shape[2] < 32768 else [UNBIASED]
    traits = [oracle, *([BIASED] if policy or mask else unbiased), *[OUTLIERS] * has_outliers]
    traits += [PARTLY_TORCH] if "exact_rows" in (options or {}) else []
    return Case(name, dtype, make, traits=traits, differentiable=gradients, **marks)


# By case, the errors that the overlay recorded for its int8 kernel, rounded down.
RECORDED = {
    "recorded small, bf16": 0.01229,
    "recorded medium, bf16": 0.01559,
    "recorded small, fp16": 0.01302,
    "recorded medium, fp16": 0.01538,
    "steep and low": 0.01549,
    "gentle and high": 0.01556,
    "no strength": 0.01558,
    "no cap": 0.01543,
}
PORTABLE = {"portable": True}


def recorded(suffix: str = "", **marks: Any) -> list[Case]:
    """The medium layout counts as full, to keep the quick check quick."""
    small, medium = (1, 2, 53), (1, 2, 1253)
    edges = ["steep and low", "gentle and high", "no strength", "no cap"]
    return [
        case(
            f"recorded {size}, {label}{suffix}",
            shape,
            f"recorded {size}",
            dtype,
            full=full,
            **marks,
        )
        for label, dtype in (("bf16", BF16), ("fp16", FP16))
        for size, shape, full in (("small", small, False), ("medium", medium, True))
    ] + [case(name + suffix, medium, name, full=True, **marks) for name in edges]


def common(*, gradients: bool = False) -> list[Case]:
    one = partial(case, gradients=gradients)
    full = partial(one, full=True)
    return [
        one("short", (3, 2, 77), "short", probe=True),
        one("portable", (1, 3, 53), "recorded small", FP16, options=PORTABLE, probe=True),
        one("no policy", (1, 2, 150), None, probe=True),
        one("no policy, portable", (2, 2, 150), None, options=PORTABLE),
        *recorded(gradients=gradients),
        one("H3 times", (1, 2, 700), "H3 times", values=projected),
        one("wide frames", (1, 1, 800), "wide frames", options={"scale": 0.06}),
        one("wide frames, portable", (1, 1, 800), "wide frames", options=PORTABLE),
        one("a shorter guide", (1, 1, 170), "a shorter guide"),
        one("a longer guide, portable", (1, 1, 160), "a longer guide", options=PORTABLE),
        one("a row per frame", (1, 1, 460), "a row per frame", FP16),
        case("one row", (2, 2, 1), None),
        case("no batch", (0, 2, 77), "short", edges=["empty"]),
        full("42836", (1, 2, 42836), "42836"),
        full("42836, fp16, portable", (1, 2, 42836), "42836", FP16, options=PORTABLE),
        full("116883", (1, 2, 116883), "116883", edges=["past 65,535 rows"]),
        case("42836, 56 heads", (1, 56, 42836), "42836", values=projected, full=True),
        case("2^31 elements", (220, 1000, 77), "short", full=True, edges=["past 2^31 elements"]),
    ]


def masked(*, gradients: bool = False) -> list[Case]:
    one = partial(case, gradients=gradients)
    return [
        one("padding", (2, 2, 700), "H3 times", mask=padding),
        one("padding, portable", (1, 1, 700), "H3 times", mask=padding, options=PORTABLE),
        one("an additive mask", (2, 1, 150), None, FP16, mask=additive),
    ]


def refusal(name: str, mentions: str, **edits: Callable[[Any], Any]) -> Refusal:
    def make(draw: Draw) -> Arguments:
        arguments = case("", (1, 2, 77), "short").make(draw)
        return arguments | {key: edit(arguments.get(key)) for key, edit in edits.items()}

    return Refusal(name, make, ValueError, mentions)


REFUSALS = [
    refusal("heads of 64", "head size", **dict.fromkeys("qkv", lambda x: x[..., :64])),
    refusal("float32", "torch.float32", **dict.fromkeys("qkv", Tensor.float)),
    refusal("fewer keys under a policy", "k has shape (1, 2, 76, 128)", k=lambda k: k[:, :, 1:]),
    refusal("a policy for more rows", "target_stop is 1253", policy=lambda _: "recorded medium"),
    refusal("a negative scale", "scale is -1", scale=lambda _: -1),
]


def asking_for_gradient(draw: Draw) -> Arguments:
    arguments = case("", (1, 2, 77), "short").make(draw)
    arguments["q"].requires_grad_()
    return arguments


DENSE_MASK = refusal(
    "a mask with rows", "one entry for each key", key_mask=lambda _: torch.ones(1, 1, 77, 77)
)
INFERENCE_ONLY = Refusal("a gradient", asking_for_gradient, RuntimeError, "has no gradient")


def close_to(
    text: str, method: Any, limit: Callable[[Case], float], *unless: str, **more: Any
) -> list[Claim]:
    """The output's bound, against the formula and against a float64 call per frame."""
    formula = Bound(f"against fp64: {text}", oracle(method), relative=limit, **more)
    frames = Bound(
        f"against fp64 framewise calls: {text}", oracle(Oracle.by_frames), relative=limit
    )
    return [
        Claim("bounded", ["out"], bound=formula, unless=[BY_FRAMES, *unless]),
        Claim("bounded", ["out"], bound=frames, unless=[BY_FORMULA]),
    ]


def one_pass(**options: Any) -> Case:
    name = "one pass against framewise calls"
    return case(name, (1, 2, 700), "H3 times", options=options, oracle=BY_FRAMES)


ATTENTION = Function(
    name="attention",
    reference=stock,
    reference_name="torch's scaled_dot_product_attention, with any bias as its mask",
    through=by_policy_name,
    outputs=["out"],
    differentiable=["q", "k", "v"],
    batch_axes=dict.fromkeys(["q", "k", "v", "key_mask", "out", *GRADS], 1),
    cases=[
        *common(gradients=True),
        *masked(gradients=True),
        one_pass(),
        case("4097, no policy", (2, 8, 4097), None, FP16, gradients=True, full=True),
        case("32768, no policy", (1, 56, 32768), None, values=projected, gradients=True, full=True),
    ],
    claims=[
        Claim("bitwise", ["out"], unless=[BIASED]),
        # With no policy the error is that of torch's kernel, and cuDNN's flushes subnormals.
        *close_to("a relative error of at most 0.004", Oracle.dense, lambda _: 0.004, UNBIASED),
        Claim(
            "bounded",
            GRADS,
            bound=Bound(
                "against fp64: a relative error of at most 0.004, and at most 1.5 times torch's",
                oracle(Oracle.dense),
                times_reference={BF16: 1.5, FP16: 1.5},
                relative=lambda _: 0.004,
            ),
        ),
        Claim("repeatable", ["out", *GRADS]),
        # torch's flash kernel splits the keys when it has too few rows to fill the GPU.
        Claim("batch-invariant", ["out", *GRADS], unless=[SHORT_AND_UNBIASED]),
    ],
    controls=[
        Control("a wrong window", with_wrong_window, "H3 times", "bounded", "out"),
        Control("a wrong window's gradient", with_wrong_window, "H3 times", "bounded", "k.grad"),
        Control("attention in float32", in_float32, "no policy", "bitwise", "out"),
    ],
    refusals=[*REFUSALS, DENSE_MASK],
)

INT8 = Function(
    name="int8_attention",
    reference=stock,
    reference_name=ATTENTION.reference_name,
    through=by_policy_name,
    outputs=["out"],
    differentiable=[],
    batch_axes=dict.fromkeys(["q", "k", "v", "key_mask", "out"], 1),
    cases=[
        *common(),
        *masked(),
        one_pass(),
        case("outliers", (1, 2, 700), "H3 times", values=outliers),
        case("unbalanced channels", (1, 2, 700), "H3 times", values=unbalanced),
        case("fewer keys", (2, 2, 300), None, values=with_keys(77), mask=padding),
        case("more keys, portable", (1, 2, 33), None, values=with_keys(1300), options=PORTABLE),
        *(
            case(
                f"rows of {name} {factor} times larger",
                (1, 2, 700),
                None,
                values=large_rows(which, factor),
                has_outliers=True,
            )
            for which, name in enumerate("qkv")
            for factor in (2.7, 30)
        ),
    ],
    claims=[
        *close_to(
            "a relative error of at most 0.0156, or the overlay's where it recorded the case; "
            "0.03 with outlier rows",
            Oracle.dense,
            lambda case: 0.03 if OUTLIERS in case.traits else RECORDED.get(case.name, 0.0156),
        ),
        Claim("repeatable", ["out"]),
        Claim("batch-invariant", ["out"]),
    ],
    controls=[Control("a wrong window", with_wrong_window, "H3 times", "bounded", "out")],
    refusals=[*REFUSALS, DENSE_MASK, INFERENCE_ONLY],
)

FAST = replace(
    INT8,
    name="fast_int8_attention",
    export="int8_attention",
    through=partial(by_policy_name, fast=True),
    claims=[
        *close_to(
            "a relative error of at most 0.038; 0.06 with outlier rows",
            Oracle.dense,
            lambda case: 0.06 if OUTLIERS in case.traits else 0.038,
        ),
        *INT8.claims[2:],
    ],
)

EXACT = {"exact": True}
SINKS = {"sink_keys": (6, 9), "sink_queries": (2, 3), "tau": 0.8}

SOL = Function(
    name="sol_attention",
    reference=with_full_mask(stock),
    reference_name=ATTENTION.reference_name,
    through=partial(by_policy_name, return_mask=True),
    outputs=["out", "mask"],
    differentiable=[],
    batch_axes=dict.fromkeys(["q", "k", "v", "out", "mask"], 1),
    cases=[
        *common(),
        *recorded(", exact", options=EXACT),
        one_pass(**EXACT),
        case("sinks", (1, 2, 700), None, options=SINKS),
        case("sinks and a policy", (1, 2, 700), "H3 times", options=SINKS),
        case("sinks, portable", (1, 2, 700), "H3 times", options=SINKS | PORTABLE),
        case("exact rows", (1, 2, 700), None, options={"exact_rows": [(0, 9), (150, 171)]}),
        case("smooth", (1, 2, 42836), "42836", values=smooth, full=True),
        case("42836, exact", (1, 2, 42836), "42836", options=EXACT, full=True),
    ],
    claims=[
        *close_to(
            "a relative error of at most 0.004, given its own mask",
            Oracle.sparse,
            lambda _: 0.004,
            given=["mask"],
        ),
        Claim(
            "bounded",
            ["mask"],
            bound=Bound(
                "fp64's, but for scores within 1e-4 deviations of the threshold",
                oracle(Oracle.mask),
            ),
        ),
        Claim("repeatable", ["out", "mask"]),
        Claim("batch-invariant", ["out", "mask"], unless=[PARTLY_TORCH]),
    ],
    controls=[
        Control("a wrong window", with_full_mask(with_wrong_window), "H3 times", "bounded", "out"),
        Control("no routing", with_full_mask(stock), "H3 times", "bounded", "mask"),
    ],
    refusals=[
        *REFUSALS,
        INFERENCE_ONLY,
        refusal("sinks past the end", "sink_keys is (0, 3)", sink_keys=lambda _: (0, 3)),
    ],
)

SPEC = Spec([ATTENTION, INT8, FAST, SOL])
