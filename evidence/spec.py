"""What the layers are equal to: diffusers' own model, with random weights."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

import samebits
from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec

TINY = {
    "num_attention_heads": 2,
    "attention_head_dim": 32,
    "hidden_size": 48,
    "ffn_dim": 64,
    "text_dim": 16,
    "freq_dim": 16,
    "time_embed_hidden_dim": 16,
    "time_embed_dim": 16,
    "rope_freq_dim": 4,
}
TINY_WITH_REAL_HEADS = TINY | {"attention_head_dim": 128}
VIDEO, TEXT, AUDIO = range(3)


@dataclass(frozen=True)
class Setting:
    """A model, and where each position of its packed sequence comes from."""

    model: Any = field(repr=False)
    layout: Arguments = field(repr=False)
    twins: dict[object, "Setting"] = field(default_factory=dict, repr=False)


def make_model(draw: Draw, dtype: torch.dtype, **config: int) -> Any:
    """With the checkpoint's mixture of dtypes, and norms whose weights are not all 1."""
    from diffusers import MiniMaxH3Transformer3DModel

    with torch.device("meta"):
        model: Any = MiniMaxH3Transformer3DModel(**{"num_refiner_layers": 1} | config)
    state = {}
    for name, weight in model.state_dict().items():
        kept = name.partition(".")[0] in model._keep_in_fp32_modules
        scale = weight.shape[1] ** -0.5 if weight.dim() == 2 else 0.2
        values = draw.normal(*weight.shape, dtype=torch.float32 if kept else dtype, scale=scale)
        state[name] = values + 1 if weight.dim() == 1 and name.endswith("weight") else values
    model.load_state_dict(state, assign=True)
    model.rope = type(model.rope)(model.config.rope_freq_dim).to(draw.device)
    return model.eval().requires_grad_(False)


def make_inputs(
    draw: Draw, config: Any, positions: int, batch: int = 1
) -> tuple[Arguments, Arguments]:
    """The values and the layout of a clip: 2% text, 8% audio and the rest video."""
    text, audio = max(positions // 50, 2), max(positions // 12, 2)
    counts = [text, audio, positions - text - audio]
    places = torch.arange(positions, device=draw.device).split(counts)
    tags = torch.cat(
        [torch.full_like(p, t) for p, t in zip(places, (TEXT, AUDIO, VIDEO), strict=True)]
    )
    normal = partial(draw.normal, batch, dtype=torch.float32)
    values = {
        "hidden_states": normal(counts[2], config.in_channels * 4),
        "audio_hidden_states": normal(audio, config.audio_in_channels),
        "encoder_hidden_states": normal(text, config.text_dim),
        "timestep": draw.uniform(3),
    }
    layout = dict(zip(("text_indices", "audio_indices", "video_indices"), places, strict=True))
    layout |= {"token_tags": tags, "timestep_indices": (tags + 1) % 3}
    return values, layout | {"position_ids": draw.integers(64, positions, 3)}


def stock(setting: Setting, **values: Tensor) -> tuple[Tensor, Tensor]:
    outputs: tuple[Tensor, Tensor] = setting.model(**values, **setting.layout, return_dict=False)
    return outputs


def after(change: Callable[[Any], object]) -> Implementation:
    """The model once it has been changed. That is done once, to a twin that shares its weights."""

    def call(setting: Setting, **values: Tensor) -> tuple[Tensor, Tensor]:
        if change not in setting.twins:
            weights = (*setting.model.parameters(), *setting.model.buffers())
            model = copy.deepcopy(setting.model, {id(weight): weight for weight in weights})
            change(model)
            setting.twins[change] = Setting(model, setting.layout)
        return stock(setting.twins[change], **values)

    return call


def patched(family: Any) -> Implementation:
    return after(partial(samebits.patch, family=family))


def trained(setting: Setting, values: Arguments, steps: int) -> list[Tensor]:
    """The outputs in three modes, the bytes of every first gradient, and of the weights after."""
    model = setting.model.requires_grad_()

    def forward() -> Tensor:
        return torch.cat([out.flatten() for out in stock(setting, **values)])

    def joined(tensors: Any) -> Tensor:
        return torch.cat([tensor.detach().flatten().view(torch.int16) for tensor in tensors])

    with torch.no_grad():
        results = [forward()]
    model.enable_gradient_checkpointing()
    results.append(forward().detach())
    model.disable_gradient_checkpointing()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in range(steps):
        out = forward()
        out.square().mean().backward()
        for name, weight in model.named_parameters():
            if not (weight.grad.isfinite().all() and weight.grad.any()):
                raise ValueError(f"the gradient of {name} is zero or not finite")
        if step == 0:
            results += [out.detach(), joined(weight.grad for weight in model.parameters())]
        optimiser.step()
        optimiser.zero_grad()
    return [*results, joined(model.parameters())]


def stock_training(setting: Setting, steps: int, **values: Tensor) -> list[Tensor]:
    """A rollout's output stands for all three modes."""
    rollout, _, _, *rest = trained(copy.deepcopy(setting), values, steps)
    return [rollout, rollout, rollout, *rest]


def repeatable_training(family: Any, ops: Mapping[str, Any]) -> Implementation:
    def call(setting: Setting, steps: int, **values: Tensor) -> list[Tensor]:
        setting = copy.deepcopy(setting)
        samebits.patch(setting.model, repeatable=True, family=family.using(ops))
        return trained(setting, values, steps)

    return call


def nudge_swiglu(model: Any) -> None:
    def hook(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output.nextafter(torch.zeros_like(output))

    for block in model.transformer_blocks:
        block.ff.net[0].register_forward_hook(hook)


def mask_last_keys(model: Any) -> None:
    """The model itself passes its blocks no mask."""

    def hook(block: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        positions = inputs[0].shape[1]
        keys = torch.arange(positions, device=inputs[0].device)
        return *inputs[:4], (keys < positions - 8).expand(1, 1, positions, -1)

    for block in model.transformer_blocks:
        block.register_forward_pre_hook(hook)


def case(
    name: str,
    positions: int,
    dtype: torch.dtype = torch.bfloat16,
    *,
    blocks: int = 2,
    batch: int = 1,
    steps: int = 0,
    tiny: Mapping[str, int] = TINY,
    prepare: Callable[[Any], object] = lambda model: None,
    **marks: Any,
) -> Case:
    config = {} if marks.get("full") else tiny

    def make(draw: Draw) -> Arguments:
        # The checks refill one draw's tensors from another's, so every draw has the same setting.
        fixed = Draw(name, draw.device, portable=not marks.get("full"))
        model = make_model(fixed, dtype, num_layers=blocks, **config)
        prepare(model)
        for module in model.modules():
            if hasattr(module, "processor"):
                module.set_attention_backend("native")  # Whichever is the process's default.
        _, layout = make_inputs(fixed, model.config, positions, batch)
        values, _ = make_inputs(draw, model.config, positions, batch)
        return {"setting": Setting(model, layout), **values} | ({"steps": steps} if steps else {})

    return Case(name, dtype, make, **marks)


_NOT_OURS = "it would test torch's matrix products and attention, not these layers"

LAYERS = Function(
    name="layers",
    export="FAMILY",
    reference=stock,
    reference_name="diffusers' MiniMaxH3Transformer3DModel",
    through=patched,
    outputs=["video", "audio"],
    differentiable=[],
    batch_axes={},
    cases=[
        case("bf16", 101, batch=2, probe=True),
        case("fp32", 67, torch.float32, probe=True),
        case("fp16", 67, torch.float16),
        case("real heads", 67, blocks=1, tiny=TINY_WITH_REAL_HEADS),
        # The other branches that an edit to diffusers' code could be in.
        case("fused qkv", 67, prepare=lambda model: model.fuse_qkv_projections()),
        case("training mode", 67, prepare=lambda model: model.train()),
        case("a mask", 64, blocks=1, prepare=mask_last_keys),
        case("4097", 4097, full=True),
        case("32768", 32768, full=True),
        case(
            "109000", 109000, blocks=1, full=True, edges=["past 2^31 elements", "past 65,535 rows"]
        ),
    ],
    claims=[Claim("bitwise", ["video", "audio"])],
    controls=[
        Control("a SwiGLU that is one ULP off", after(nudge_swiglu), "bf16", "bitwise", "video")
    ],
    exempt={
        "layout": _NOT_OURS,
        "size: strides past 2^31": _NOT_OURS,
        "modes: torch.compile": "Inductor changes the bytes of all that is not one of the ops",
        "modes: torch.export": "the model is an argument here, which export does not take",
    },
)

_MODES = ["under no_grad", "under checkpointing", "under grad"]

TRAINING = Function(
    name="training",
    export="FAMILY",
    needs=["adaln-row-gather"],
    reference=stock_training,
    reference_name="diffusers' MiniMaxH3Transformer3DModel, trained by AdamW",
    through=repeatable_training,
    outputs=[*_MODES, "gradients", "weights"],
    differentiable=[],
    batch_axes={},
    cases=[
        case("tiny", 67, blocks=1, steps=1, tiny=TINY_WITH_REAL_HEADS, probe=True),
        case("4097", 4097, steps=5, full=True),
        case("32768", 32768, steps=1, full=True),
    ],
    claims=[Claim("bitwise", _MODES), Claim("repeatable", ["gradients", "weights"])],
    controls=[
        Control(f"the stock model's {tensor}", stock_training, "4097", "repeatable", tensor)
        for tensor in ("gradients", "weights")
    ],
    exempt=dict.fromkeys(
        ["layout", "size", "values", "modes", "streams"],
        "it would test a training loop; the ops and the layers have this check",
    ),
)

SPEC = Spec(
    [LAYERS, TRAINING],
    libraries=["diffusers"],
    modules=["diffusers.models.transformers.transformer_minimax_h3"],
)
