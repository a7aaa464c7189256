"""The layer of VACE's control blocks. Its other blocks and its attention modules are Wan's."""

from typing import Any

import torch
from torch import Tensor

from ._steps import FLOAT_LAYER, GATES, Call, Vectors, gate_residual, layer, norm_modulate

HOME = "diffusers.models.transformers.transformer_wan_vace"


@layer(HOME, {**dict.fromkeys(("norm1", "norm2", "norm3"), FLOAT_LAYER), "gates": GATES})
def WanVACETransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    control_hidden_states: Tensor,
    temb: Tensor,
    rotary_emb: Any,
) -> Any:
    x = control_hidden_states
    # Stock rounds one branch of a float64 model to float32, and not the other.
    if x.dtype == torch.float64 or temb.dim() != 3:
        return NotImplemented
    if self.proj_in is not None:
        x = self.proj_in(x) + hidden_states
    rows = self.scale_shift_table[0].to(temb.device).unbind()
    shift, scale, gate, ff_shift, ff_scale, ff_gate = map(Vectors, temb.chunk(6, dim=1), rows)
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm1, x, shift, scale, forks=True)
    x = gate_residual(call, x, self.attn1(branch, None, None, rotary_emb), gate, in_float=True)
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm2, x, forks=True)
    x = x + self.attn2(branch, encoder_hidden_states, None, None)
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm3, x, ff_shift, ff_scale, forks=True)
    x = gate_residual(call, x, self.ffn(branch), ff_gate, in_float=True)
    return None if self.proj_out is None else self.proj_out(x), x
