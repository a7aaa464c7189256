"""What timestep-sinusoid is equal to, and the cases that show it."""

import math
from collections.abc import Callable
from functools import partial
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
    Rebuild,
    Refusal,
    Spec,
)

H3 = {"flip_sin_to_cos": True, "downscale_freq_shift": 0}
H3_WIDTH = 256
PUBLISHED = ("random_2^20", "dense_fp32_sweep", "grid_100001")

Timesteps = Callable[[Draw], Tensor]


def diffusers_embedding(timesteps: Tensor, embedding_dim: int, **options: Any) -> Tensor:
    from diffusers.models.embeddings import get_timestep_embedding

    return get_timestep_embedding(timesteps, embedding_dim, **options)


def frequencies(arguments: Arguments, dtype: torch.dtype) -> Tensor:
    half = arguments["embedding_dim"] // 2
    steps = torch.arange(half, dtype=dtype, device=arguments["timesteps"].device)
    exponent = -math.log(arguments.get("max_period", 10000)) * steps
    result: Tensor = torch.exp(exponent / (half - arguments.get("downscale_freq_shift", 1)))
    return result


def exact_gradient(inputs: Inputs) -> dict[str, Exact]:
    """Computes in fp64, from the float32 frequencies and angles that the forward is defined by."""
    arguments, grad = inputs.arguments, inputs.grads["out"]
    timesteps, frequency = arguments["timesteps"], frequencies(arguments, torch.float32)
    scale, half = float(torch.tensor(arguments.get("scale", 1)).float()), len(frequency)
    angle = (scale * (timesteps[:, None].float() * frequency)).double()
    halves = grad[:, :half], grad[:, half : 2 * half]
    sin_grad, cos_grad = halves[::-1] if arguments.get("flip_sin_to_cos") else halves
    rising, falling = sin_grad * angle.cos(), cos_grad * angle.sin()
    value = scale * ((rising - falling) @ frequency.double())
    magnitude = abs(scale) * ((rising.abs() + falling.abs()) @ frequency.double())
    limit = (math.ceil(half / 32) + 13) * 2.0**-24 * magnitude
    limit += max(abs(scale), 1) * (half + 1) * 2.0**-147
    if timesteps.dtype.itemsize < 4:
        info = torch.finfo(timesteps.dtype)
        limit += (value.abs() + limit).clamp(min=info.tiny) * (info.eps / 2)
    return {"timesteps.grad": Exact(value, limit)}


def in_float64(**arguments: Any) -> Tensor:
    """Embeds with H3's options more accurately than diffusers, and so without its bytes."""
    angle = arguments["timesteps"][:, None].double() * frequencies(arguments, torch.float64)
    return torch.cat([angle.cos(), angle.sin()], dim=1).float()


def through_bfloat16(**arguments: Any) -> Tensor:
    return diffusers_embedding(**arguments).bfloat16().float()


def uniform(count: int, high: float = 1, dtype: torch.dtype = torch.float32) -> Timesteps:
    return lambda draw: (draw.uniform(count) * high).to(dtype)


def bit_patterns(step: int, last: int) -> Timesteps:
    """Draws subnormals and every exponent."""
    return lambda draw: torch.arange(0, last + 1, step).int().view(torch.float32).to(draw.device)


def case(
    name: str,
    timesteps: Timesteps,
    width: int = H3_WIDTH,
    options: Arguments = H3,
    dtype: torch.dtype = torch.float32,
    **marks: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        return {"timesteps": timesteps(draw), "embedding_dim": width, **options}

    marks.setdefault("differentiable", dtype.is_floating_point)
    return Case(name, dtype, make, **marks)


def typed(name: str, dtype: torch.dtype, high: float, width: int = 64, **marks: Any) -> Case:
    return case(name, uniform(37, high, dtype), width, {}, dtype, **marks)


def refusal(name: str, mentions: str, **edits: Callable[[Tensor], object]) -> Refusal:
    """Makes a refusal. Each edit makes an argument from three good timesteps."""

    def make(draw: Draw) -> Arguments:
        good = draw.uniform(3)
        return {"timesteps": good, "embedding_dim": 8} | {k: f(good) for k, f in edits.items()}

    return Refusal(name, make, ValueError, mentions)


_EVERY_OPTION = {"downscale_freq_shift": 0.3, "scale": 1000.1, "max_period": 777.7}
_full = partial(case, full=True)

TIMESTEP_SINUSOID = Function(
    name="timestep_sinusoid",
    reference=diffusers_embedding,
    reference_name="diffusers' get_timestep_embedding",
    outputs=["out"],
    differentiable=["timesteps"],
    batch_axes={"timesteps": 0, "out": 0, "timesteps.grad": 0},
    cases=[
        case("H3", uniform(43), probe=True),
        case("every option", uniform(50), 71, _EVERY_OPTION, probe=True, edges=["odd width"]),
        typed("bf16", torch.bfloat16, 1000, probe=True),
        typed("int64", torch.int64, 1000, 320, probe=True),
        typed("large int64", torch.int64, 2.0**62),
        typed("int32", torch.int32, 2.0**30),
        typed("fp16", torch.float16, 1000),
        case("fp64", lambda draw: draw.uniform(37).double() / 3, dtype=torch.float64),
        case("one timestep", uniform(1)),
        case("every exponent", bit_patterns(2**21 + 997, 0x7F7FFFFF), 16),
        case("wide", uniform(9, 1000), 2050, H3 | {"scale": -2}),
        case("tall", uniform(70001, 1000), 4, edges=["past 65,535 rows"]),
        case("zeros alone", uniform(5), 1, edges=["odd width"]),
        case("shift equals half", uniform(5), 2, {}),
        case("no timesteps", uniform(0), edges=["empty"]),
        case("no columns", uniform(5), 0, edges=["empty"]),
        # The three cases that RL-Kernel published.
        _full(PUBLISHED[0], uniform(2**20)),
        _full(PUBLISHED[1], bit_patterns(997, 0x3F800000)),
        _full(PUBLISHED[2], lambda draw: torch.linspace(0, 1, 100001, device=draw.device)),
        _full("every exponent, densely", bit_patterns(2039, 0x7F7FFFFF), 64, _EVERY_OPTION),
        _full(
            "2^31 outputs", uniform(2**23 + 9), differentiable=False, edges=["past 2^31 elements"]
        ),
    ],
    claims=[
        Claim("bitwise", ["out"]),
        # On the CPU exp, sin and cos are torch's, and their bytes vary with the processor's maker.
        Claim("repeatable", ["out", "timesteps.grad"], devices=["cuda"]),
        Claim("batch-invariant", ["out", "timesteps.grad"], devices=["cuda"]),
        Claim(
            "bounded",
            ["timesteps.grad"],
            bound=Bound(
                "against fp64 at the forward's float32 frequencies and angles:"
                " (ceil(half / 32) + 13) * 2^-24 * sum(|term|) short of overflow and underflow,"
                " then one rounding",
                exact_gradient,
            ),
        ),
    ],
    controls=[
        Control("angles in float64", in_float64, "H3", "bitwise", "out"),
        Control("a gradient through bfloat16", through_bfloat16, "H3", "bounded", "timesteps.grad"),
        *(
            Control(f"fast math on {name}", Rebuild(("--use_fast_math",)), name, "bitwise", "out")
            for name in PUBLISHED
        ),
    ],
    refusals=[
        refusal("a matrix of timesteps", "shape (3, 1)", timesteps=lambda t: t[:, None]),
        refusal("a lone number", "shape ()", timesteps=lambda t: t[0]),
        refusal("complex timesteps", "has dtype", timesteps=lambda t: t * 1j),
        refusal("a negative width", "embedding_dim is -2", embedding_dim=lambda _: -2),
        refusal("a learned scale", "scale requires", scale=lambda t: t[0].requires_grad_()),
        refusal("a period of zero", "max_period is 0", max_period=lambda _: 0),
    ],
)

SPEC = Spec([TIMESTEP_SINUSOID], libraries=["diffusers"], modules=["diffusers.models.embeddings"])
