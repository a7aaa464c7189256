"""Each layer on transformers' own module, beside that module's forward."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from kernels import use_kernel_forward_from_hub
from torch import Tensor, nn
from torch.nn.functional import linear

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32

LLAMA, OLMO = (f"transformers.models.{name}.modeling_{name}" for name in ("llama", "olmo2"))
ACTIVATIONS = "transformers.activations"


@cache
def named(home: str, name: str) -> Any:
    return getattr(import_module(home), name)


def holding(kind: type[nn.Module], **members: object) -> nn.Module:
    """Makes a module of that class around a case's tensors."""
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update(members)
    return module


def run(layer: Any, module: nn.Module, *arguments: Tensor) -> Any:
    """Calls the layer as `kernelize` binds it, or with None the module's own forward."""
    return (layer or type(module)).forward(module, *arguments)


def without_a_way_out(layers: Any, name: str, stock: Implementation, /, **arguments: Any) -> Any:
    """Calls a layer, and raises if its own comparison has failed. Stock code would hide that."""
    result = stock(**arguments, layer=getattr(layers, name))
    for kind, reason in layers.OUTCOMES:
        if reason and "other bytes" in reason:
            raise AssertionError(f"{kind} has run its own code, since {reason}")
    return result


def norm(x: Tensor, weight: Tensor, home: str = LLAMA, layer: Any = None) -> Any:
    kind = named(home, "LlamaRMSNorm" if home == LLAMA else "Olmo2RMSNorm")
    return run(layer, holding(kind, weight=weight, variance_epsilon=1e-6), x)


def mlp(x: Tensor, activation: str, layer: Any = None, **weights: Tensor) -> Any:
    projections = {f"{name}_proj": partial(linear, weight=each) for name, each in weights.items()}
    act_fn = named(ACTIVATIONS, "ACT2FN")[activation]
    return run(layer, holding(named(LLAMA, "LlamaMLP"), act_fn=act_fn, **projections), x)


@cache
def hooked_rotation() -> Any:
    """Returns it as the module that `kernels` makes of it. Older transformers leave a function."""
    found = named(LLAMA, "apply_rotary_pos_emb")
    is_module = isinstance(found, nn.Module)
    return found if is_module else use_kernel_forward_from_hub("rotary_pos_emb")(found)


def rotation(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, layer: Any = None) -> Any:
    return run(layer, hooked_rotation(), q, k, cos, sin)


def norm_of_torch(x: Tensor, weight: Tensor) -> Tensor:
    return torch.rms_norm(x, weight.shape, weight, 1e-6)


def mlp_rounded_once(x: Tensor, activation: str, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    gated = nn.functional.silu(linear(x, gate).float()) * linear(x, up)
    return linear(gated.to(x.dtype), down)


def rotation_rounded_once(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [each.to(q.dtype) for each in rotation(q, k, cos.float(), sin.float())]


def norm_case(name: str, shape: tuple[int, ...], dtype: Any = BF16, **marks: Any) -> Case:
    def make(draw: Draw) -> Arguments:
        return {
            "x": draw.normal(*shape, dtype=dtype),
            "weight": draw.normal(shape[-1], dtype=dtype),
        }

    return Case(name, dtype, make, differentiable=False, **marks)


def mlp_case(
    name: str, sizes: tuple[int, ...], dtype: Any = BF16, activation: str = "silu", **marks: Any
) -> Case:
    def make(draw: Draw) -> Arguments:
        *_, narrow, wide = sizes
        shapes = {"gate": (wide, narrow), "up": (wide, narrow), "down": (narrow, wide)}
        weights = {n: draw.normal(*s, dtype=dtype, scale=s[1] ** -0.5) for n, s in shapes.items()}
        return {"x": draw.normal(*sizes[:-1], dtype=dtype), "activation": activation, **weights}

    return Case(name, dtype, make, differentiable=False, **marks)


def rotary_case(name: str, sizes: tuple[int, ...], dtype: Any = BF16, **marks: Any) -> Case:
    def make(draw: Draw) -> Arguments:
        batch, rows, heads, size = sizes
        q, k = (draw.normal(batch, rows, n, size, dtype=dtype) for n in (heads, heads // 4))
        cos, sin = (draw.normal(1, rows, size, dtype=dtype) for _ in range(2))
        return {"q": q.transpose(1, 2), "k": k.transpose(1, 2), "cos": cos, "sin": sin}

    return Case(name, dtype, make, **marks)


def with_arguments(case: Case, change: Callable[[Arguments], Arguments]) -> Case:
    def make(draw: Draw) -> Arguments:
        return (given := case.make(draw)) | change(given)

    return replace(case, make=make)


def function(name: str, stock: Implementation, **more: Any) -> Function:
    usual: dict[str, Any] = {"outputs": ["out"], "differentiable": []}
    tensors = more.get("outputs", ["out"]) + [f"{x}.grad" for x in more.get("differentiable", [])]
    return Function(
        name=name,
        export="layers",
        through=lambda layers: partial(without_a_way_out, layers, name, stock),
        reference=stock,
        batch_axes={},
        claims=[Claim("bitwise", tensors)],
        exempt=dict.fromkeys(
            ("modes: torch.compile", "modes: torch.export", "modes: opcheck"),
            "under a compiler the layer runs the model's own code",
        ),
        **usual | more,
    )


NORM = function(
    "RMSNorm",
    norm,
    reference_name="transformers' LlamaRMSNorm, and Olmo2RMSNorm, which it leaves alone",
    cases=[
        norm_case("bf16", (3, 21, 576), probe=True),
        norm_case("fp32", (3, 21, 2560), FP32),
        norm_case("fp16, heads", (2, 9, 4, 128), FP16),
        norm_case("fp32, one token", (1, 1, 2560), FP32),
        norm_case("fp32, one token's heads", (1, 1, 32, 128), FP32),
        norm_case("odd", (2, 9, 35), edges=["odd width"]),
        norm_case("no rows", (2, 0, 128), edges=["empty"]),
        with_arguments(norm_case("OLMo 2", (3, 21, 576)), lambda _: {"home": OLMO}),
        with_arguments(
            norm_case("a float32 weight", (3, 21, 576)), lambda x: {"weight": x["weight"].float()}
        ),
        norm_case("Qwen3 4B", (1, 8192, 2560), full=True),
        norm_case("Qwen3 4B's queries", (1, 8192, 32, 128), full=True),
    ],
    controls=[
        Control("torch's norm", norm_of_torch, "bf16", "bitwise", "out"),
        Control("Llama's for OLMo's", lambda home, **x: norm(**x), "OLMo 2", "bitwise", "out"),
    ],
)

MLP = function(
    "GatedMLP",
    mlp,
    reference_name="transformers' LlamaMLP",
    cases=[
        mlp_case("bf16", (3, 21, 32, 64), probe=True),
        mlp_case("fp32", (21, 32, 320), FP32),
        mlp_case("fp16, GELU", (2, 9, 32, 264), FP16, "gelu_pytorch_tanh"),
        mlp_case("the GELU of erf", (2, 9, 32, 64), FP32, "gelu"),
        mlp_case("odd", (2, 9, 32, 35), edges=["odd width"]),
        mlp_case("Qwen3 4B", (1, 8192, 2560, 9728), full=True),
    ],
    controls=[Control("a single rounding", mlp_rounded_once, "bf16", "bitwise", "out")],
)

ROTARY = function(
    "apply_rotary_transformers",
    rotation,
    reference_name="transformers' apply_rotary_pos_emb of Llama",
    outputs=["q_out", "k_out"],
    differentiable=["q", "k"],
    cases=[
        rotary_case("bf16", (3, 21, 8, 64), probe=True),
        rotary_case("fp32, one token", (1, 1, 32, 128), FP32),
        rotary_case("Qwen3 4B", (1, 8192, 32, 128), full=True),
    ],
    controls=[Control("a single rounding", rotation_rounded_once, "bf16", "bitwise", "q_out")],
)

SPEC = Spec([NORM, MLP, ROTARY], libraries=["transformers"], modules=[ACTIVATIONS, LLAMA, OLMO])
