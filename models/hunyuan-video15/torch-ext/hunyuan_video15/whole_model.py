"""The model's forward, with no wait for the GPU.

Stock reads a flag, and for each sample picks rows by twelve masks, and each of those waits.
"""

from typing import Any

import torch
from torch import Tensor


def forward(
    model: Any,
    hidden_states: Tensor,
    timestep: Tensor,
    texts: tuple[Tensor, Tensor, Tensor],
    masks: tuple[Tensor, Tensor],
    timestep_r: Tensor | None,
    attention_kwargs: object,
) -> Any:
    """Takes the embeddings of the prompt, the glyphs and the image, and the first two's masks."""
    batch, _, *sides = hidden_states.shape
    patch = model.config.patch_size_t, model.config.patch_size, model.config.patch_size
    rotary = model.rope(hidden_states)
    temb = model.time_embed(timestep, timestep_r=timestep_r)
    x = model.x_embedder(hidden_states)
    text, mask = _conditioning(model, timestep, *texts, *masks)

    checkpoints = torch.is_grad_enabled() and model.gradient_checkpointing
    for block in model.transformer_blocks:
        given = x, text, temb, mask, rotary
        x, text = (
            model._gradient_checkpointing_func(block, *given) if checkpoints else block(*given)
        )

    x = model.proj_out(model.norm_out(x, temb))
    counts = [side // size for side, size in zip(sides, patch, strict=True)]
    x = x.reshape(batch, *counts, -1, *patch).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return x.flatten(6, 7).flatten(4, 5).flatten(2, 3)


def _conditioning(
    model: Any,
    timestep: Tensor,
    prompt: Tensor,
    glyphs: Tensor,
    image: Tensor,
    of_prompt: Tensor,
    of_glyphs: Tensor,
) -> tuple[Tensor, Tensor]:
    """Joins the three, and moves the rows that are seen to the front. It returns their mask too."""

    def typed(rows: Tensor, kind: int) -> Any:
        return rows + model.cond_type_embed(torch.full_like(rows[:, :, 0], kind, dtype=torch.long))

    prompt = typed(model.context_embedder(prompt, timestep, of_prompt), 0)
    glyphs = typed(model.context_embedder_2(glyphs), 1)
    embedded, has_image = model.image_embedder(image), (image != 0).any()
    image = typed(torch.where(has_image, embedded, embedded * 0.0), 2)

    of_prompt, of_glyphs = of_prompt.bool(), of_glyphs.bool()
    glyphs, prompt = glyphs.where(of_glyphs[..., None], 0), prompt.where(of_prompt[..., None], 0)
    seen = torch.cat([has_image.expand(image.shape[:2]), of_glyphs, of_prompt], dim=1)
    seen, order = seen.byte().sort(dim=1, descending=True, stable=True)
    return torch.cat([image, glyphs, prompt], dim=1).take_along_dim(
        order[..., None], 1
    ), seen.bool()
