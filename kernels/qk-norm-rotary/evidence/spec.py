"""What qk-norm-rotary is equal to, and the cases that show it."""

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
from samebits.spec_parts.fused import BF16, FP16, FP32, refusals_of, torch_rms_norm

HEADS, HEAD_SIZE, ROTATED, EPS = 56, 128, 96, 1e-5
WIDEST = 512
OUTPUTS, INPUTS = ["q_out", "k_out"], ["q", "k", "q_weight", "k_weight"]
GRADS = [f"{name}.grad" for name in INPUTS]


def diffusers_qk(
    q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, cos: Tensor, sin: Tensor, eps: float
) -> list[Tensor]:
    from diffusers.models.transformers.transformer_minimax_h3 import _apply_rotary_emb

    pairs = ((q, q_weight), (k, k_weight))
    return [_apply_rotary_emb(torch_rms_norm(x, w, eps), cos, sin) for x, w in pairs]


def in_float64(**arguments: Any) -> list[Tensor]:
    wide = {k: v.double() if k in INPUTS else v for k, v in arguments.items()}
    return [out.to(arguments["q"].dtype) for out in diffusers_qk(**wide)]


def widened(inputs: Inputs) -> Inputs:
    """Widens the inputs, after rounding the tables to q's dtype, which is part of the function."""
    tables = {k: inputs.arguments[k].to(inputs.arguments["q"].dtype) for k in ("cos", "sin")}
    return Inputs(inputs.arguments | tables, inputs.grads).in_float64()


def mixed_sizes(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Sums the sizes of the two terms that the rotation's transpose adds in each channel."""
    rotated, cos, sin = cos.shape[1], cos.abs()[:, None], sin.abs()[:, None]
    turning, rest = x.abs().split([rotated, x.shape[-1] - rotated], dim=-1)
    crossed = torch.roll(turning * sin, rotated // 2, -1)
    return torch.cat([turning * cos + crossed, rest], dim=-1)


def exact_gradients(inputs: Inputs) -> dict[str, Exact]:
    dtype, wide = inputs.arguments["q"].dtype, widened(inputs)
    values, arguments, exact = wide.gradients(diffusers_qk, INPUTS), wide.arguments, {}
    for name in "qk":
        x, of_x, of_weight = arguments[name], f"{name}.grad", f"{name}_weight.grad"
        rstd = (x.square().mean(-1, keepdim=True) + arguments["eps"]).rsqrt()
        normed, tables = (x * rstd).abs(), (arguments["cos"], arguments["sin"])
        of_norm = mixed_sizes(wide.grads[f"{name}_out"], *tables)
        h = of_norm * arguments[f"{name}_weight"].abs()
        size = rstd * (h + normed * (h * normed).mean(-1, keepdim=True))
        exact[of_x] = Exact.of_float32_work(values[of_x], size, 64, dtype)
        size, in_sum = (
            (of_norm * normed).sum((0, 1, 2)),
            x.shape[2] + x.shape[:2].numel() / 128 + 64,
        )
        exact[of_weight] = Exact.of_float32_work(values[of_weight], size, in_sum, dtype)
    return exact


def case(
    name: str,
    shape: tuple[int, int, int, int],
    rotated: int,
    dtype: torch.dtype = BF16,
    *,
    k_heads: int | None = None,
    fused: bool = False,
    **marks: Any,
) -> Case:
    """Makes a case. With `fused`, q and k are views of one projection that holds v too."""
    batch, positions, heads, size = shape

    def make(draw: Draw) -> Arguments:
        if fused:
            q, k, _ = draw.normal(batch, positions, 3, heads, size, dtype=dtype, scale=3).unbind(2)
        else:
            q = draw.normal(*shape, dtype=dtype, scale=3)
            k = draw.normal(batch, positions, k_heads or heads, size, dtype=dtype, scale=3)
        return {
            "q": q,
            "k": k,
            **{name: draw.normal(size, dtype=dtype) for name in ("q_weight", "k_weight")},
            **{name: draw.normal(positions, rotated, dtype=FP32) for name in ("cos", "sin")},
            "eps": EPS,
        }

    return Case(name, dtype, make, **marks)


refusal = refusals_of(case("", (2, 5, 3, 8), 4))


_ROWWISE = [*OUTPUTS, "q.grad", "k.grad"]

QK_NORM_ROTARY = Function(
    name="qk_norm_rotary",
    reference=diffusers_qk,
    reference_name="torch's rms_norm, then _apply_rotary_emb of diffusers' MiniMax-H3",
    outputs=OUTPUTS,
    differentiable=INPUTS,
    batch_axes={"cos": 0, "sin": 0} | dict.fromkeys(["q", "k", *_ROWWISE], 1),
    cases=[
        case("bf16", (3, 9, 11, HEAD_SIZE), ROTATED, k_heads=2, probe=True),
        case("fp32", (1, 21, 5, 64), 64, FP32, probe=True),
        case("fp16 fused", (2, 9, 3, HEAD_SIZE), ROTATED, FP16, fused=True),
        case("odd pairs", (2, 9, 3, 40), 18, edges=["odd width"]),
        case("odd", (2, 9, 3, 35), 10, edges=["odd width"]),
        case("widest", (1, 9, 2, WIDEST), 300, FP32),
        case("nothing rotated", (1, 9, 3, 32), 0),
        case("tall", (1, 70001, 1, 8), 8, edges=["past 65,535 rows"]),
        case("no positions", (2, 0, 3, 8), 8, edges=["empty"]),
        case("fp32 fused 4097", (1, 4097, HEADS, HEAD_SIZE), ROTATED, FP32, fused=True, full=True),
        case("32768", (1, 32768, HEADS, HEAD_SIZE), ROTATED, full=True),
        case(
            "fused 99865",
            (1, 99865, HEADS, HEAD_SIZE),
            ROTATED,
            fused=True,
            full=True,
            differentiable=False,
            edges=["past 2^31 elements"],
        ),
    ],
    claims=[
        Claim("bitwise", OUTPUTS),
        Claim("batch-invariant", _ROWWISE),
        Claim("repeatable", [*OUTPUTS, *GRADS]),
        Claim(
            "bounded",
            GRADS,
            bound=Bound(
                "against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for q and k"
                " and heads + B * S / 128 + 64 for the weights; an RMS error no larger than"
                " eager's",
                exact_gradients,
                times_reference={BF16: 1, FP16: 1, FP32: 1},
            ),
        ),
    ],
    controls=[
        Control("a single rounding", in_float64, "bf16", "bitwise", "q_out"),
        Control("eager's gradient", diffusers_qk, "bf16", "bounded", "k.grad"),
    ],
    refusals=[
        refusal("k of other positions", "k has shape (2, 4, 3, 8)", k=lambda t: t[:, 1:]),
        refusal("a float32 weight", "k_weight has dtype", k_weight=Tensor.float),
        refusal("short tables", "cos has shape (4, 4)", cos=lambda t: t[1:]),
        refusal("odd tables", "3 columns", cos=lambda t: t[:, 1:]),
        refusal("complex tables", "complex64", cos=lambda t: t * 1j),
        refusal("learned tables", "requires a gradient", sin=Tensor.requires_grad_),
        refusal("no axis for the heads", "q has shape (2, 5, 24)", q=lambda t: t.flatten(2)),
    ],
)

SPEC = Spec(
    [QK_NORM_ROTARY],
    libraries=["diffusers"],
    modules=["diffusers.models.transformers.transformer_minimax_h3"],
)
