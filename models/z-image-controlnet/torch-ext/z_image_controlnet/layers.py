"""The layer of the control blocks. The ControlNet's other modules have Z-Image's code."""

from typing import Any

import torch
from torch import Tensor

from ._steps import DIFFUSERS_RMS, Call, layer, norm_modulate

HOME = "diffusers.models.controlnets.controlnet_z_image"
_NORMS = ("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2")


@layer(HOME, dict.fromkeys(_NORMS, DIFFUSERS_RMS))
def ZImageControlTransformerBlock(
    self: Any,
    call: Call,
    c: Tensor,
    x: Tensor,
    attn_mask: Tensor | None,
    freqs_cis: Tensor,
    adaln_input: Tensor | None = None,
) -> Any:
    """Returns a stack of the hints so far, and last the stream. That is the next block's `c`."""
    # The ops return contiguous sums, where stock's are laid out like c.
    if not (self.modulation and c.is_contiguous()):
        return NotImplemented
    *hints, c = [self.before_proj(c) + x] if self.block_id == 0 else c.unbind()
    scale, gate, ff_scale, ff_gate = self.adaLN_modulation(adaln_input).unsqueeze(1).chunk(4, dim=2)
    gate, ff_gate = gate.tanh(), ff_gate.tanh()
    branch, c = norm_modulate(call, DIFFUSERS_RMS, self.attention_norm1, c, None, scale, forks=True)
    branch = self.attention(branch, attention_mask=attn_mask, freqs_cis=freqs_cis)
    # `c + gate * norm(branch)` is a modulation with c for its shift.
    c = norm_modulate(call, DIFFUSERS_RMS, self.attention_norm2, branch, c, gate, add_one=False)
    branch, c = norm_modulate(call, DIFFUSERS_RMS, self.ffn_norm1, c, None, ff_scale, forks=True)
    branch = self.feed_forward(branch)
    c = norm_modulate(call, DIFFUSERS_RMS, self.ffn_norm2, branch, c, ff_gate, add_one=False)
    return torch.stack([*hints, self.after_proj(c), c])
