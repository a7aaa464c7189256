"""What group-norm is equal to, and the cases that show it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, refusals_of


def laid_out(x: Tensor, channels_last: bool) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x.contiguous()


def eager_norm(
    input: Tensor, activation: str | None = None, channels_last: bool = False, **others: Any
) -> Tensor:
    out = functional.group_norm(input, **others)
    out = functional.silu(out) if activation else out
    return laid_out(out, True) if channels_last else out


def eager_add(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_bias: Tensor | None = None,
    upsample: bool = False,
    channels_last: bool = False,
) -> Tensor:
    out = x.clone() if bias is None else x + bias[:, None, None]
    if residual is not None:
        out = out + (residual if residual_bias is None else residual + residual_bias[:, None, None])
    out = functional.interpolate(out, scale_factor=2.0, mode="nearest") if upsample else out
    return laid_out(out, channels_last)


def in_two_passes(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float, **_: object
) -> Tensor:
    groups = input.reshape(len(input), num_groups, -1)
    centred = groups - groups.mean(2, keepdim=True)
    normed = centred * (centred.square().mean(2, keepdim=True) + eps).rsqrt()
    return functional.silu(normed.view(input.shape) * weight[:, None, None] + bias[:, None, None])


def rounded_once(eager: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(**given: Any) -> Tensor:
        wide = {name: t.float() for name, t in given.items() if isinstance(t, Tensor)}
        return eager(**given | wide).to(next(iter(given.values())).dtype)

    return run


def norm_case(
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype = BF16,
    *,
    groups: int = 32,
    scale: float = 1.0,
    vectors: tuple[str, ...] = ("weight", "bias"),
    is_last: bool = False,
    fused: bool = True,
    **marks: Any,
) -> Case:
    """Makes a case whose mean is not zero. `fused` adds the SiLU and the change of layout."""

    def make(draw: Draw) -> Arguments:
        x = laid_out(draw.normal(*shape, dtype=dtype, scale=scale).add_(scale / 2), is_last)
        found: Arguments = {"input": x, "num_groups": groups, "eps": 1e-6}
        found |= {each: draw.normal(shape[1], dtype=dtype) for each in vectors}
        return found | ({"activation": "silu", "channels_last": True} if fused else {})

    return Case(name, dtype, make, **marks)


def every_value(dtype: torch.dtype) -> Case:
    """Makes a case whose weights are zero, so that the SiLU gets each of the biases."""

    def make(draw: Draw) -> Arguments:
        bias = torch.arange(-(2**15), 2**15).short().view(dtype).to(draw.device)
        x = draw.normal(1, len(bias), 8, dtype=dtype)
        vectors = {"weight": torch.zeros_like(bias), "bias": bias}
        return {"input": x, "num_groups": 32, **vectors, "activation": "silu"}

    return Case(f"the SiLU of every {dtype}", dtype, make)


def add_case(
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype = BF16,
    *,
    terms: tuple[str, ...] = ("bias", "residual"),
    last: tuple[str, ...] = ("x",),
    upsample: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case in which the tensors in `last` have their channels last."""

    def make(draw: Draw) -> Arguments:
        found: Arguments = {
            each: draw.normal(shape[1], dtype=dtype)
            if each.endswith("bias")
            else laid_out(draw.normal(*shape, dtype=dtype), each in last)
            for each in ("x", *terms)
        }
        return found | {"upsample": upsample, "channels_last": "out" in last}

    return Case(name, dtype, make, **marks)


def function(name: str, reference: Any, reference_name: str, **more: Any) -> Function:
    axes = dict.fromkeys(("input", "x", "residual", "out"), 0)
    claims = [
        Claim("bitwise", ["out"]),
        # On the CPU, torch's last bits depend on where a thread's stretch ends.
        Claim("batch-invariant", ["out"], devices=["cuda"]),
        Claim("repeatable", ["out"], devices=["cuda"]),
    ]
    return Function(name, reference, reference_name, ["out"], [], axes, claims=claims, **more)


LONG = (1, 8, 136, 264)  # In 2 groups, each chain takes 280 or 281 steps.
norm_refusal = refusals_of(norm_case("", (2, 32, 3, 4)))
add_refusal = refusals_of(add_case("", (2, 8, 3, 4)))
ALL_TERMS = ("bias", "residual", "residual_bias")

GROUP_NORM = function(
    "group_norm",
    eager_norm,
    "torch's group_norm and silu",
    cases=[
        norm_case("bf16", (3, 16, 12, 10), groups=2, probe=True),
        norm_case("fp32", (2, 72, 10, 14), FP32, groups=3),
        norm_case("fp16, channels last", (2, 64, 8, 9), FP16, is_last=True),
        *(norm_case(f"long chains, {t}", LONG, t, groups=2) for t in (BF16, FP16, FP32)),
        *(
            norm_case(f"times {s}", LONG, FP32, groups=2, scale=s, vectors=("weight",))
            for s in (1e-38, 1e-17, 1e19)
        ),
        norm_case("alone, of a video", (1, 32, 3, 8, 6), groups=4, fused=False),
        norm_case("odd sizes", (2, 9, 37, 31), FP32, groups=3, edges=["odd width"]),
        norm_case("no weight", (2, 32, 4, 6), FP32, vectors=("bias",)),
        norm_case("no weight or bias", (2, 32, 4, 6), FP32, vectors=()),
        norm_case("one pixel", (2, 64, 1, 1), FP32, groups=2),
        *(every_value(dtype) for dtype in (BF16, FP16)),
        norm_case("tall", (70001, 2, 2), groups=1, edges=["past 65,535 rows"]),
        norm_case("no samples", (0, 32, 4, 4), edges=["empty"]),
        norm_case("1024 pixels", (1, 128, 1024, 1024), full=True),
        norm_case("256 pixels", (1, 512, 256, 256), full=True),
        norm_case("512 pixels, fp32", (1, 256, 512, 512), FP32, full=True),
        norm_case("2^31 elements", (17, 128, 1024, 1024), full=True, edges=["past 2^31 elements"]),
    ],
    controls=[
        Control("moments in two passes", in_two_passes, "fp32", "bitwise", "out"),
        Control("a single rounding", rounded_once(eager_norm), "bf16", "bitwise", "out"),
    ],
    refusals=[
        norm_refusal("a float32 weight", "weight has dtype", weight=Tensor.float),
        norm_refusal("a shorter bias", "bias has shape (31,)", bias=lambda t: t[1:]),
        norm_refusal("groups that do not divide", "num_groups is 5", num_groups=5),
        norm_refusal("an unknown activation", "choose from silu", activation="relu"),
    ],
)

ADD_BIAS = function(
    "add_bias",
    eager_add,
    "eager sums and torch's interpolate",
    cases=[
        add_case("bf16", (3, 16, 12, 10), terms=ALL_TERMS, probe=True),
        add_case("fp32", (2, 72, 10, 14), FP32, terms=ALL_TERMS, last=("residual", "out")),
        add_case("fp16, upsampled", (2, 72, 12, 14), FP16, last=("x", "out"), upsample=True),
        add_case("odd sizes", (2, 3, 7, 5), last=("out",), upsample=True, edges=["odd width"]),
        add_case("upsampled, contiguous", (2, 8, 4, 6), upsample=True),
        add_case("a change of layout", (2, 16, 4, 6), terms=(), last=("out",)),
        add_case("no samples", (0, 8, 4, 4), edges=["empty"]),
        add_case("1024 pixels", (1, 128, 1024, 1024), full=True),
        add_case("upsampled", (1, 256, 512, 512), last=("x", "out"), upsample=True, full=True),
    ],
    controls=[Control("a single rounding", rounded_once(eager_add), "bf16", "bitwise", "out")],
    refusals=[
        add_refusal("a smaller residual", "residual has shape", residual=lambda t: t[1:]),
        add_refusal("a float32 bias", "bias has dtype", bias=Tensor.float),
    ],
)

SPEC = Spec([GROUP_NORM, ADD_BIAS])
