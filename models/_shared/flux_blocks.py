"""The two blocks of Flux.1 after their first norms, which other models have copied."""

from typing import Any

from torch import Tensor

from .activation import GELU
from .blocks import after_attention
from .feed_forwards import after_prefix, feed_forward_parts
from .interface import Call, Part
from .linears import is_ready, linears
from .modulation import GATES, clipped
from .norms import LAYER
from .projections import added, deferred, project, side_by_side

DOUBLE_PARTS: dict[str, Part] = {
    **dict.fromkeys(("norm2", "norm2_context"), LAYER),
    "gates": GATES,
    **feed_forward_parts("ff", "ff_context"),
}
SINGLE_PARTS: dict[str, Part] = {"gates": GATES, "act_mlp": GELU, **linears("proj_mlp", "proj_out")}


def double_block(
    call: Call, block: Any, x: Tensor, text: Tensor, first: Any, of_text: Any, /, **others: Any
) -> tuple[Tensor, Tensor]:
    """Takes what each stream's first norm has returned. The keywords are for the attention."""
    branch, text_branch, *of_adapter = deferred(
        call, block.attn, hidden_states=first[0], encoder_hidden_states=of_text[0], **others
    )
    x, text = after_attention(
        call,
        (block.norm2, block.ff, x, branch, *first[1:]),
        (block.norm2_context, block.ff_context, text, text_branch, *of_text[1:]),
    )
    return clipped(text), x + of_adapter[0] if of_adapter else x


def single_block(
    call: Call, block: Any, x: Tensor, normed: Tensor, gate: Tensor, /, **others: Any
) -> Tensor:
    """Takes what the norm has returned. The keywords are for the attention."""
    mlp, joined = {"module": block.proj_mlp, "input": normed}, None
    if GELU.may_skip(call, block.act_mlp) and is_ready(call, mlp):
        joined = side_by_side(2, mlp, after=normed.shape[-1])
    if joined is None:
        (inner,) = project(call, mlp)
        attended = block.attn(hidden_states=normed, **others)
        joined = GELU(call, block.act_mlp, inner, None, prefix=attended)
    else:
        mlp |= {"activation": GELU.formula, "call": call}
        attended = deferred(call, block.attn, beside=[mlp], hidden_states=normed, **others)
        joined = after_prefix(attended, joined, *project(call, mlp))
    return clipped(added(call, x, {"module": block.proj_out, "input": joined}, gate.unsqueeze(1)))
