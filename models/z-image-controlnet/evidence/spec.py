"""What the layer is equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "ZImageControlNetModel"


def hints(text_dim: int, **sizes: int) -> Any:
    """Makes a ControlNet with what it borrows from a transformer, called as other models are."""
    import diffusers

    class Hints(diffusers.ModelMixin):
        def __init__(self) -> None:
            super().__init__()
            transformer = diffusers.ZImageTransformer2DModel(
                n_layers=0, cap_feat_dim=text_dim, **sizes
            )
            controlnet = getattr(diffusers, MODEL)([0, 1], control_in_dim=16, **sizes)
            self.controlnet = controlnet.from_transformer(controlnet, transformer)
            controlnet.gradient_checkpointing = False  # Its constructor leaves that unset.
            # Under autocast its forward would raise, where it puts a pad token among these rows.
            embedders = (
                *controlnet.control_all_x_embedder.values(),
                *controlnet.all_x_embedder.values(),
            )
            for each in (*embedders, controlnet.cap_embedder[-1]):
                each.register_forward_hook(lambda linear, _, out: out.to(linear.weight.dtype))

        def forward(self, return_dict: bool, **inputs: Any) -> tuple[Any, ...]:
            return tuple(self.controlnet(**inputs).values())

    return Hints()


def case(name: str, sides: tuple[int, ...] = (8,), **marks: Any) -> Case:
    """Samples of unequal sides are padded."""
    heads, text_dim, text, refiners = (30, 2560, 100, 2) if marks.get("full") else (3, 16, 7, 0)
    config = {
        "dim": 128 * heads,
        "n_heads": heads,
        "n_kv_heads": heads,
        "n_refiner_layers": refiners,
        "text_dim": text_dim,
    }

    def values(normal: Normal) -> Arguments:
        return {"t": normal(len(sides))}

    def fixed(normal: Normal) -> Arguments:
        return {
            "x": [normal(16, 1, side, side) for side in sides],
            "control_context": [normal(16, 1, side, side) for side in sides],
            "cap_feats": [normal(text, text_dim) for _ in sides],
        }

    return model_case(name, (hints, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.controlnets.controlnet_z_image",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16, unequal sizes", (8, 14), dtype=torch.float16),
        case("1024 pixels", (128,), full=True),
    ],
)
