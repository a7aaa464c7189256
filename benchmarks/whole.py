"""Qwen-Image's whole pipeline at its real configuration, with random weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import numpy as np
import tokenizers
import torch
import transformers

from .repeating import Pattern

FAMILY = "qwen-image"
_PROMPTS = ("A fox in the snow, at dawn", "A lighthouse above a stormy sea")


def patterns(transformer: Pattern, device: torch.device, *, tiny: bool) -> dict[str, Pattern]:
    """Adds the text encoder and the autoencoder."""
    encoder = partial(_text_encoder, transformer.weights["txt_in.weight"].shape[1], tiny)
    vae: Any = partial(diffusers.AutoencoderKLQwenImage, base_dim=8 if tiny else 96)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(0)
        return {
            "transformer": transformer,
            "text_encoder": Pattern.of(
                encoder(2, 2).bfloat16(), encoder if tiny else partial(encoder, 28, 32)
            ),
            "vae": Pattern.of(vae().bfloat16(), vae),
        }


def requests(
    components: dict[str, Any], device: torch.device, steps: int, *, tiny: bool
) -> tuple[Any, Callable[[int, int], object]]:
    """Returns the pipeline, and a function from a prompt's number and a last step to pixels."""
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    make: Any = diffusers.QwenImagePipeline
    pipeline = make(scheduler=scheduler, tokenizer=_tokenizer(), **components)
    pipeline.set_progress_bar_config(disable=True)
    side = 64 if tiny else 1024

    def ask(prompt: int, stop: int) -> object:
        def after_step(_pipeline: Any, index: int, _timestep: object, tensors: object) -> object:
            pipeline._interrupt = index + 1 >= stop  # As diffusers documents.
            return tensors

        (picture,) = pipeline(
            _PROMPTS[prompt],
            height=side,
            width=side,
            num_inference_steps=steps,
            true_cfg_scale=1.0,
            callback_on_step_end=after_step,
            generator=torch.Generator(device).manual_seed(0),
        ).images
        return torch.from_numpy(np.array(picture))

    return pipeline, ask


def _text_encoder(width: int, tiny: bool, layers: int = 2, vision_layers: int = 2) -> Any:
    """Makes Qwen2.5-VL 7B."""
    heads, sections = (1, [2, 3, 3]) if tiny else (28, [16, 24, 24])
    text = {
        "hidden_size": width,
        "intermediate_size": 32 if tiny else 18944,
        "vocab_size": 256 if tiny else 152064,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": min(heads, 4),
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections},
        "bos_token_id": None,
        "eos_token_id": None,
    }
    vision = {
        "depth": vision_layers,
        "hidden_size": 64 if tiny else 1280,
        "intermediate_size": 32 if tiny else 3420,
        "out_hidden_size": width,
    }
    config = transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision)
    return transformers.Qwen2_5_VLForConditionalGeneration(config)


def _tokenizer() -> Any:
    """Makes a token of each byte."""
    split = tokenizers.pre_tokenizers.ByteLevel()
    vocabulary = {letter: index for index, letter in enumerate(sorted(split.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = split
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="!")
