"""What the layers are equal to: transformers' own models, with random weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from samebits.spec import Arguments, Case, Spec
from samebits.spec_parts.models import Normal, family_spec, model_case

QWEN3, QWEN_VL = "Qwen3", "Qwen2_5_VLText"
MODULES = [f"transformers.models.{name}.modeling_{name}" for name in ("qwen3", "qwen2_5_vl")]
SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
OWN: Mapping[str, Mapping[str, Any]] = {
    QWEN3: {"head_dim": 128},
    QWEN_VL: {
        "bos_token_id": None,
        "eos_token_id": None,
        "rope_parameters": {"rope_type": "default", "mrope_section": [16, 24, 24]},
    },
}


def encoder(model: str, **config: Any) -> Any:
    """Makes one that is called as diffusers' models are."""
    import diffusers
    import transformers

    class Encoder(diffusers.ModelMixin):
        def __init__(self) -> None:
            super().__init__()
            configured = getattr(transformers, f"{model}Config")(**config, **OWN[model])
            self.encoder = getattr(transformers, f"{model}Model")(configured)

        def forward(self, return_dict: bool, **inputs: Any) -> tuple[Any, ...]:
            return (self.encoder(**inputs).last_hidden_state,)

    return Encoder()


def case(name: str, model: str, sizes: tuple[int, ...] = (256, 32, 2, 1), **marks: Any) -> Case:
    """Even the small cases have the 16 rows from which the op's CUDA kernel takes a wide norm."""
    batch, rows, blocks = (1, 512, 2) if marks.get("full") else (2, 9, 1)
    config = {"model": model, "vocab_size": 8, "num_hidden_layers": blocks}
    config |= dict(zip(SIZES, sizes, strict=True))

    def values(normal: Normal) -> Arguments:
        return {"inputs_embeds": normal(batch, rows, sizes[0])}

    def fixed(normal: Normal) -> Arguments:
        seen = torch.arange(rows) < rows // 2 + torch.arange(batch)[:, None]
        return {"attention_mask": seen.long(), "use_cache": False}

    return model_case(name, (encoder, config), values, fixed, **marks)


CASES = [
    case("bf16", QWEN3, probe=True),
    case("fp32", QWEN3, dtype=torch.float32),
    case("fp16", QWEN3, dtype=torch.float16),
    case("Qwen2.5-VL", QWEN_VL),
    case("Qwen3 4B", QWEN3, (2560, 9728, 32, 8), full=True),
    case("Qwen2.5-VL 7B", QWEN_VL, (3584, 18944, 28, 4), full=True),
]
LAYERS = family_spec(MODULES[0], QWEN3, CASES, queries="q_proj").function("layers")

SPEC = Spec(
    [replace(LAYERS, reference_name="transformers' Qwen3Model and Qwen2_5_VLTextModel")],
    libraries=["diffusers", "transformers"],
    modules=MODULES,
)
