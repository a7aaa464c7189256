"""The layer of VACE's control blocks. Its other blocks and its attention modules are Wan's."""

from typing import Any

import torch
from torch import Tensor

from ._steps import (
    Call,
    Vectors,
    layer,
)
from ._steps.wan_blocks import PARTS, wan_block

HOME = "diffusers.models.transformers.transformer_wan_vace"


@layer(HOME, PARTS)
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
    vectors = map(Vectors, temb.chunk(6, dim=1), rows)
    x = wan_block(call, self, x, encoder_hidden_states, vectors, rotary_emb)
    return None if self.proj_out is None else self.proj_out(x), x
