"""What channel-norm is equal to, and the cases that show it."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_ltx2 import PerChannelRMSNorm
from diffusers.models.autoencoders.autoencoder_kl_wan import WanRMS_norm
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, refusals_of


def last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def eager(
    x: Tensor,
    norm: str | None,
    weight: Tensor | None = None,
    eps: float = 1e-12,
    strides: Sequence[int] | None = None,
    activation: str | None = None,
    before: Tensor | None = None,
    upsample: bool = False,
    padding: Sequence[int] = (0, 0, 0, False),
    return_sum: bool = True,
    **terms: Tensor,
) -> tuple[Tensor, Tensor]:
    def biased(maps: Tensor, name: str) -> Tensor:
        return maps + terms[name][:, None, None, None] if name in terms else maps.clone()

    total = biased(x, "bias")
    total = total + biased(terms["residual"], "residual_bias") if "residual" in terms else total
    out = total.new_empty_strided(x.shape, strides).copy_(total) if strides else total.contiguous()
    if weight is not None:
        module = WanRMS_norm(len(weight), images=False)
        out = functional_call(module, {"gamma": weight[:, None, None, None]}, out)
    elif norm:
        out = PerChannelRMSNorm(eps=eps)(out)
    out = functional.silu(out) if activation else out
    out = out if before is None else torch.cat([before, out], 2)
    out = functional.interpolate(out, scale_factor=(1, 2, 2)) if upsample else out
    front, back, margin, reflect = padding
    if front or back or margin:
        out = functional.pad(out, (0, 0, 0, 0, front, back), "replicate")
        out = functional.pad(out, (*[margin] * 4, 0, 0), "reflect" if reflect else "replicate")
    return last(out), last(total)


def rounded_once(**given: Any) -> tuple[Tensor, ...]:
    wide: Arguments = {name: t.float() for name, t in given.items() if isinstance(t, Tensor)}
    return tuple(each.to(given["x"].dtype) for each in eager(**given | wide))


def case(
    name: str,
    shape: tuple[int, ...],
    norm: str | None = "l2",
    dtype: torch.dtype = BF16,
    *,
    terms: tuple[str, ...] = ("bias", "residual"),
    axes: tuple[int, ...] = (),
    earlier: int = 0,
    options: Arguments | None = None,
    **marks: Any,
) -> Case:
    """Makes a case. `axes` is the order in memory of the sum whose norm torch takes."""

    def make(draw: Draw) -> Arguments:
        found: Arguments = {
            each: last(draw.normal(*shape, dtype=dtype))
            if each in ("x", "residual")
            else draw.normal(shape[1], dtype=dtype)
            for each in ("x", *terms, *["weight"] * (norm == "l2"))
        }
        if earlier:
            found["before"] = last(draw.normal(*shape[:2], earlier, *shape[3:], dtype=dtype))
        if axes:
            found["strides"] = torch.empty_permuted(shape, axes, device="meta").stride()
        found |= {"norm": norm, "activation": norm and "silu", "return_sum": True}
        return found | ({"eps": 1e-8} if norm == "rms" else {}) | (options or {})

    return Case(name, dtype, make, **marks)


ALL_TERMS = ("bias", "residual", "residual_bias")
BY_PIXEL, BY_FRAME = (0, 2, 3, 4, 1), (0, 2, 1, 3, 4)
CAUSAL, MIRRORED = {"padding": (2, 0, 1, False)}, {"padding": (1, 1, 1, True)}
refusal = refusals_of(case("", (2, 8, 2, 3, 4), earlier=1))

CHANNEL_NORM = Function(
    "channel_norm",
    eager,
    "diffusers' WanRMS_norm and PerChannelRMSNorm",
    ["out", "sum"],
    [],
    {},
    claims=[
        Claim("bitwise", ["out", "sum"]),
        Claim("repeatable", ["out", "sum"], devices=["cuda"]),
    ],
    cases=[
        case("bf16", (2, 96, 2, 12, 12), terms=ALL_TERMS, earlier=2, probe=True),
        case("fp32, by frame", (1, 192, 3, 13, 14), "l2", FP32, axes=BY_FRAME, options=CAUSAL),
        case("fp32, by pixel", (1, 384, 1, 23, 25), "l2", FP32, axes=BY_PIXEL),
        case("fp32, narrow by pixel", (1, 24, 1, 23, 25), "l2", FP32, axes=BY_PIXEL),
        case("fp32, odd", (1, 256, 1, 23, 25), "rms", FP32, edges=["odd width"]),
        case("fp32, several blocks", (1, 1024, 1, 24, 24), "l2", FP32, terms=()),
        case("fp16, mirrored", (2, 128, 3, 9, 12), "rms", FP16, options=MIRRORED),
        case("no norm, upsampled", (2, 16, 2, 3, 5), None, earlier=1, options={"upsample": True}),
        case("three channels", (1, 3, 2, 4, 5), None, options=CAUSAL),
        case("no samples", (0, 8, 2, 4, 4), edges=["empty"]),
        case("Wan", (1, 96, 4, 480, 832), full=True),
        case("Wan, fp32", (1, 96, 4, 480, 832), "l2", FP32, full=True),
        case("LTX-2", (1, 128, 121, 128, 192), "rms", options=MIRRORED, full=True),
        case("2 GB of floats", (1, 128, 11, 480, 848), terms=("bias",), options=CAUSAL, full=True),
    ],
    controls=[Control("a single rounding", rounded_once, "bf16", "bitwise", "out")],
    refusals=[
        refusal("a float32 weight", "weight has dtype", weight=Tensor.float),
        refusal("a smaller residual", "residual has shape", residual=lambda t: t[1:]),
        refusal("narrower frames", "before has shape", before=lambda t: t[..., 1:]),
        refusal("an unknown norm", "choose from None, l2, rms", norm="layer"),
        refusal("strides with gaps", "expected those of a dense", strides=(999, 99, 24, 8, 2)),
    ],
)

SPEC = Spec([CHANNEL_NORM], libraries=["diffusers"])
