"""The layer of Animate's face adapter. Its blocks and their attention are twins of Wan's."""

from typing import Any

from torch import Tensor

from ._steps import (
    LAYER,
    RMS,
    Call,
    Heads,
    attend,
    layer,
    linears,
    norm_modulate,
    project_each,
    queries_and_keys,
)

HOME = "diffusers.models.transformers.transformer_wan_animate"
HEADS = Heads(RMS, across=False, rotation="pairs", rotate=lambda x, embedding: x)


@layer(
    HOME,
    {
        "pre_norm_q": LAYER,
        **dict.fromkeys(("norm_q", "norm_k"), HEADS),
        **linears("to_q", "to_k", "to_v", "to_kv", "to_out"),
    },
    processors=(f"{HOME}:WanAnimateFaceBlockAttnProcessor",),
)
def WanAnimateFaceBlockCrossAttention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Any = None,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    if attention_mask is not None or not self.is_cross_attention:
        return NotImplemented
    x = norm_modulate(call, LAYER, self.pre_norm_q, hidden_states)
    face = self.pre_norm_kv(encoder_hidden_states)
    (q,), (samples, frames, _, _) = project_each(call, x, self.to_q), face.shape
    if self.fused_projections:
        k, v = project_each(call, face.flatten(1, 2), self.to_kv)[0].chunk(2, dim=-1)
    else:
        k, v = project_each(call, face.flatten(1, 2), self.to_k, self.to_v)
    q, k = queries_and_keys(call, HEADS, self, q.shape[2] // self.heads, q, k, None)
    # The rows of each frame attend to that frame's few rows of the face.
    q, k, v = (each.unflatten(1, (frames, -1)).flatten(0, 1) for each in (q, k, v))
    attended = attend(call, self, q, k, v, None).unflatten(0, (samples, frames)).flatten(1, 2)
    return project_each(call, attended, self.to_out)[0]
