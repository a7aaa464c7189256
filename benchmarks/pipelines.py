"""The rows of whole requests: diffusers' own pipelines, from a prompt's embeddings to pixels."""

import copy
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import diffusers
import numpy as np
import torch

import samebits
from samebits.bench.timing import wall_ms

from . import models
from .race import Call, Settings, compared, excusing_a_peer, outputs_of, peak, race, reset_peak
from .results import COMPILED, PATCHED, STOCK, Figures

Size = tuple[int, int]  # The height and width of a picture, in rows of the denoiser.

NEW_SIZES = 20
_PIXELS_IN_A_ROW = 16  # Along each side.
_ROWS_PADDED_TO = 32  # By Z-Image. Sizes that it pads alike would not be new to its kernels.


@dataclass(frozen=True)
class Recipe:
    """How to make a family's pipeline, and what to ask of it.

    Attributes:
        prompt: Takes the embeddings from the inputs of the denoiser's case.
    """

    title: str
    pipeline: Callable[..., Any]
    vae: Callable[..., Any]
    prompt: Callable[[Any], object]
    steps: int
    guidance: float


RECIPES = {
    "flux2": Recipe(
        "Flux.2 klein 4B",
        partial(diffusers.Flux2KleinPipeline, is_distilled=True),
        diffusers.AutoencoderKLFlux2,
        lambda inputs: inputs["encoder_hidden_states"][:1],
        steps=4,
        guidance=1.0,
    ),
    "z-image": Recipe(
        "Z-Image",
        diffusers.ZImagePipeline,
        partial(
            diffusers.AutoencoderKL,
            latent_channels=16,
            shift_factor=0.1159,
            use_quant_conv=False,
            use_post_quant_conv=False,
        ),
        lambda inputs: inputs["cap_feats"][:1],
        steps=8,
        guidance=0.0,
    ),
}


@dataclass(frozen=True)
class Request:
    """`size` is "small", "large" or "new-sizes"."""

    recipe: Recipe
    size: str

    @property
    def words(self) -> tuple[str, ...]:
        return self.size, "request"

    def run(self, denoiser: models.Denoiser, settings: Settings) -> dict[str, Figures]:
        side = 4 if settings.tiny else 64
        model, vae = denoiser.model.requires_grad_(False), self._vae(settings)
        ask = partial(self._ask, self.recipe.prompt(denoiser.inputs), settings.tiny)
        dynamic = None if self.size == "new-sizes" else False
        makers = {
            STOCK: lambda: self._pipeline(models.twin(model), vae),
            PATCHED: lambda: _patched(self._pipeline(models.twin(model), models.twin(vae))),
            COMPILED: lambda: self._pipeline(
                models.compiled(model, settings.backend, dynamic),
                _with_compiled_decoder(vae, settings.backend, dynamic),
            ),
        }
        if self.size == "new-sizes":
            return _race_on_new_sizes(makers, ask, side, settings)
        side //= 1 if self.size == "large" else 2

        def call_of(make: Callable[[], Any]) -> Call:
            return partial(ask, make(), (side, side))

        return race({name: partial(call_of, make) for name, make in makers.items()}, settings)

    def _vae(self, settings: Settings) -> Any:
        with settings.device:
            vae = self.recipe.vae(
                block_out_channels=(4,) * 4 if settings.tiny else (128, 256, 512, 512),
                layers_per_block=1 if settings.tiny else 2,
                norm_num_groups=2 if settings.tiny else 32,
                down_block_types=("DownEncoderBlock2D",) * 4,
                up_block_types=("UpDecoderBlock2D",) * 4,
            )
        return vae.bfloat16().eval().requires_grad_(False)

    def _pipeline(self, model: Any, vae: Any) -> Any:
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
        pipeline = self.recipe.pipeline(
            scheduler=scheduler, vae=vae, text_encoder=None, tokenizer=None, transformer=model
        )
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def _ask(self, prompt: object, tiny: bool, pipeline: Any, size: Size) -> torch.Tensor:
        (picture,) = pipeline(
            prompt_embeds=prompt,
            height=_PIXELS_IN_A_ROW * size[0],
            width=_PIXELS_IN_A_ROW * size[1],
            num_inference_steps=1 if tiny else self.recipe.steps,
            guidance_scale=self.recipe.guidance,
            generator=torch.Generator(pipeline.device).manual_seed(0),
        ).images
        return torch.from_numpy(np.array(picture))


def rows(family: str) -> Iterator[Request]:
    sizes = ("small", "large", "new-sizes") if family in RECIPES else ()
    return (Request(RECIPES[family], size) for size in sizes)


def new_sizes(side: int, hands: int, count: int) -> list[list[Size]]:
    """Deals `count` sizes around `side` to each hand, with about the same area in all.

    No two have the same number of rows, nor has any that of a square picture. The process keeps
    cuDNN's plans by shape, so a contender would otherwise gain from the one before it.
    """
    lengths = range(side // 2, max(side * 5 // 4, 4 * hands * count // side) + 1)
    padded_to = min(_ROWS_PADDED_TO, side // 2)
    draw, sizes = random.Random(0), [(h, w) for h in lengths for w in lengths]
    draw.shuffle(sizes)
    by_rows = {math.ceil(h * w / padded_to): (h, w) for h, w in sizes}
    for warm in (side // 2, side, side + 2):
        by_rows.pop(math.ceil(warm * warm / padded_to), None)
    chosen = [by_rows[rows] for rows in sorted(draw.sample(sorted(by_rows), hands * count))]
    rounds = [chosen[hands * n : hands * (n + 1)][:: (-1) ** n] for n in range(count)]
    draw.shuffle(rounds)
    return [list(hand) for hand in zip(*rounds, strict=True)]


def _race_on_new_sizes(
    makers: dict[str, Callable[[], Any]],
    ask: Callable[[Any, Size], torch.Tensor],
    side: int,
    settings: Settings,
) -> dict[str, Figures]:
    """Times one request of each size. The figure is the mean, with whatever a new size costs."""
    figures: dict[str, Figures] = {}
    hands = new_sizes(side, len(makers), 2 if settings.tiny else NEW_SIZES)
    stock = makers[STOCK]()

    def ask_each(pipeline: Any, sizes: Sequence[Size], pictures: list[torch.Tensor]) -> None:
        pictures += (ask(pipeline, size) for size in sizes)

    for (name, make), sizes in zip(makers.items(), hands, strict=True):
        if name in settings.without:
            continue
        with excusing_a_peer(name, figures):
            pipeline, pictures = make(), list[torch.Tensor]()
            # After a second size, torch.compile has made its graphs for any size.
            ask_each(pipeline, [(side, side), (side + 2, side + 2)], [])
            reset_peak(settings.device)
            ms = wall_ms(partial(ask_each, pipeline, sizes, pictures), settings.device)
            peak_bytes = peak(settings.device)
            expected = outputs_of([ask(stock, size) for size in sizes])
            figures[name] = compared(ms / len(sizes), peak_bytes, outputs_of(pictures), expected)
    return figures


def _patched(pipeline: Any) -> Any:
    samebits.patch(pipeline)
    return pipeline


def _with_compiled_decoder(vae: Any, backend: str, dynamic: bool | None) -> Any:
    """Copies it, with the decoder's weights channels-last, as diffusers advises for compiling."""
    made = copy.deepcopy(vae)
    made.decoder.to(memory_format=torch.channels_last).compile(backend=backend, dynamic=dynamic)
    return made
