"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor, nn

from ._steps import (
    DIFFUSERS_RMS,
    GATES,
    LAYER,
    Call,
    attend,
    layer,
    project_out,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import AdaLayerNormZero as AdaLayerNormZero
from ._steps.adaptive_norms import after_attention
from ._steps.attention import GENERIC
from ._steps.joint import NORMS, heads_in_pairs, joined, projected_text
from ._steps.layouts import TRANSPOSITION

HOME = "diffusers.models.transformers.transformer_hunyuan_video15"
HEADS = heads_in_pairs("diffusers.models.embeddings", DIFFUSERS_RMS)


def _in_refiner(parent: nn.Module) -> str | None:
    """Looks at all of the parent's classes, since FSDP2 adds one."""
    refines = any("TokenRefiner" in kind.__name__ for kind in type(parent).__mro__)
    return "it has no norm and no rotary embedding" if refines else None


@layer(HOME, {"norm2": LAYER, "norm2_context": LAYER, "gates": GATES, "layout": TRANSPOSITION})
def HunyuanVideo15TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    attention_mask: Tensor | None = None,
    freqs_cis: Any = None,
    *unused: Any,
    **keywords: Any,
) -> Any:
    # The model keeps its video transposed, which each op would copy.
    x, text = TRANSPOSITION.to_rows(call, hidden_states), encoder_hidden_states
    normed, *vectors = self.norm1(x, emb=temb)
    normed_text, *text_vectors = self.norm1_context(text, emb=temb)
    attended, attended_text = self.attn(
        hidden_states=normed,
        encoder_hidden_states=normed_text,
        attention_mask=attention_mask,
        image_rotary_emb=freqs_cis,
    )
    x = after_attention(call, self.norm2, self.ff, x, attended, *vectors)
    x = TRANSPOSITION.laid_out_like(call, hidden_states, x)
    modules = self.norm2_context, self.ff_context
    return x, after_attention(call, *modules, text, attended_text, *text_vectors)


@layer(
    GENERIC,
    dict.fromkeys(NORMS, HEADS),
    processors=(f"{HOME}:HunyuanVideo15AttnProcessor2_0",),
    other_processors=(f"{GENERIC}:AttnProcessor2_0",),
    no_gain=_in_refiner,
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Any = None,
    **others: Any,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    rotary = others.pop("image_rotary_emb", None)
    if others or text is None or self.to_out is None or self.to_add_out is None:
        return NotImplemented
    video = self.to_q(x), self.to_k(x), self.to_v(x), rotary
    streams = video, (*projected_text(self, text), None)
    size = video[0].shape[2] // self.heads
    q, k, v = joined(call, HEADS, self, size, *streams, text_first=False)
    before = q.shape[1] - attention_mask.shape[1]
    seen = nn.functional.pad(attention_mask, (before, 0), value=True).bool()
    attended = attend(call, self, q, k, v, None, seen=seen)
    rows = x.shape[1]
    return project_out(self, attended[:, :rows]), self.to_add_out(attended[:, rows:])
