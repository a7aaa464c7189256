"""Whole models through the backend, with random weights. A graph that runs as eager is an error.

On a GPU it needs diffusers, transformers and timm.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.bench import Benchmark, Workload
from samebits.loading import open_registry
from samebits.spec import Arguments, Case, Claim, Draw, Function
from samebits.spec_parts.models import Setting, after, model_case, stock
from samebits.support.torch_private import lift_recompile_limit

from .spec import FUNCTION, eager

SHIPPED = open_registry(None)

# What is compiled in the models that name no repeated blocks.
BLOCKS = ["WanDecoder3d", "JointTransformerBlock", "CogVideoXBlock"]
BLOCKS += ["T5Block", "Qwen3DecoderLayer", "Block"]

WITH_A_PACKAGE = {
    "wan": ["14B", "1.3B", "5B"],
    "flux": ["dev"],
    "flux2": ["klein 4B"],
    "qwen-image": ["Qwen-Image"],
    "z-image": ["1024 pixels"],
    "ltx2": ["2.0"],
    "hunyuan-video15": ["480p"],
}


def compile_blocks(model: Any, **options: Any) -> None:
    lift_recompile_limit()  # Wan's decoder has a graph for each of its blocks and frames.
    names = getattr(model, "_repeated_blocks", None) or BLOCKS
    blocks = [module for module in model.modules() if type(module).__name__ in names]
    if not blocks:
        raise ValueError(f"{type(model).__name__} has no block to compile")
    for block in blocks:
        block.compile(dynamic=False, **options)


def unpatched(package: str, name: str) -> Case:
    op = SHIPPED.op(package)
    assert op.entry.model
    return replace(op.spec.function("layers").case(name), name=f"{op.entry.model.title}: {name}")


def of_diffusers(
    name: str,
    model: tuple[str, dict[str, Any]],
    shapes: Mapping[str, tuple[int, ...]],
    dtype: torch.dtype = torch.bfloat16,
) -> Case:
    """Makes a case in which a VAE decodes its `z`, and any other model gets a timestep."""
    decodes = "z" in shapes
    return model_case(
        name,
        model,
        lambda normal: {argument: normal(*shape) for argument, shape in shapes.items()},
        lambda normal: {} if decodes else {"timestep": torch.tensor([700.0])},
        dtype,
        prepare=lambda made: setattr(made, "forward", made.decode) if decodes else None,
        full=True,
    )


class OneInput(torch.nn.Module):
    """Makes a model of another library take and return what diffusers' do."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, return_dict: bool) -> tuple[Tensor]:
        out = self.inner(x)
        return (out if isinstance(out, Tensor) else out[0],)


def of_library(
    name: str, library: str, build: Callable[[Any], Any], x: Callable[[Draw], Tensor]
) -> Case:
    def make(draw: Draw) -> Arguments:
        with torch.random.fork_rng([draw.device] * (draw.device.type == "cuda")):
            torch.manual_seed(0)
            model = OneInput(build(importlib.import_module(library)))
        model.to(draw.device, torch.bfloat16).eval().requires_grad_(False)
        return {"setting": Setting(model, {}), "x": x(draw)}

    return Case(name, torch.bfloat16, make, full=True)


def tokens(draw: Draw) -> Tensor:
    return draw.integers(1000, 4, 512)


T5: dict[str, Any] = {
    "d_model": 4096,
    "d_ff": 10240,
    "num_heads": 64,
    "feed_forward_proj": "gated-gelu",
}
QWEN3 = {"hidden_size": 2560, "intermediate_size": 9728, "num_key_value_heads": 8}
SD3 = {"num_attention_heads": 24, "caption_projection_dim": 1536, "qk_norm": "rms_norm"}
WAN_LATENT = {"z": (1, 16, 3, 60, 104)}

WITH_NO_PACKAGE = [
    of_diffusers("Wan's decoder, bfloat16", ("AutoencoderKLWan", {}), WAN_LATENT),
    of_diffusers("Wan's decoder, float32", ("AutoencoderKLWan", {}), WAN_LATENT, torch.float32),
    of_diffusers(
        "MiniMax-H3's decoder",
        ("AutoencoderKLMiniMaxH3", {"block_out_channels": (32,) * 6}),
        {"z": (1, 24, 7, 28, 28)},
        torch.float16,
    ),
    of_diffusers(
        "Stable Diffusion 3.5",
        ("SD3Transformer2DModel", SD3 | {"num_layers": 2}),
        {
            "hidden_states": (2, 16, 128, 128),
            "encoder_hidden_states": (2, 333, 4096),
            "pooled_projections": (2, 2048),
        },
    ),
    of_diffusers(
        "CogVideoX 2B",
        ("CogVideoXTransformer3DModel", {"num_layers": 2}),
        {"hidden_states": (1, 13, 16, 60, 90), "encoder_hidden_states": (1, 226, 4096)},
    ),
    of_library(
        "T5 XXL's encoder",
        "transformers",
        lambda home: home.T5EncoderModel(home.T5Config(vocab_size=1000, num_layers=2, **T5)),
        tokens,
    ),
    of_library(
        "Qwen3 4B",
        "transformers",
        lambda home: home.Qwen3Model(
            home.Qwen3Config(vocab_size=1000, num_hidden_layers=2, use_cache=False, **QWEN3)
        ),
        tokens,
    ),
    of_library(
        "ViT-L/16",
        "timm",
        lambda home: home.create_model("vit_large_patch16_224", depth=2),
        lambda draw: draw.normal(128, 3, 224, 224, dtype=torch.bfloat16),
    ),
]

MODELS = Function(
    name="models",
    export="compile_graph",
    through=lambda _: after(partial(compile_blocks, backend="samebits", options={"strict": True})),
    reference=stock,
    reference_name="the model in eager PyTorch",
    outputs=["out"],
    differentiable=[],
    batch_axes={},
    cases=[unpatched("wan", "bf16")],
    claims=[Claim("bitwise", ["out"])],
)

whole = partial(Workload, MODELS.name, eager=stock, bytes_moved=0, ceiling=None, repetitions=9)

BENCHMARK = Benchmark(
    cuda=[
        *(
            whole(unpatched(package, name), compiled=after(compile_blocks), headline=name == "dev")
            for package, names in WITH_A_PACKAGE.items()
            for name in names
        ),
        *(whole(case, compiled=False) for case in WITH_NO_PACKAGE),
    ],
    cpu=[
        Workload(FUNCTION.name, FUNCTION.case("bf16"), eager, 0, None, clock="wall", headline=True)
    ],
    functions=[MODELS],
)
