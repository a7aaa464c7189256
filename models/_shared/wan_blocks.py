"""Wan's block, which its relatives have copied."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .feed_forwards import feed_forward_parts, feed_forwards
from .interface import Call, Part
from .layouts import TRANSPOSITION
from .modulation import GATES, Vectors, norm_modulate
from .norms import FLOAT_LAYER
from .projections import added, deferred

PARTS: dict[str, Part] = {
    **dict.fromkeys(("norm1", "norm2", "norm3"), FLOAT_LAYER),
    "gates": GATES,
    **feed_forward_parts("ffn"),
}


def wan_block(
    call: Call, block: Any, given: Tensor, text: Tensor, vectors: Iterable[Vectors], rotary: Any
) -> Any:
    """Runs both attentions and the MLP. VACE's stream is transposed, which each op would copy."""
    shift, scale, gate, ff_shift, ff_scale, ff_gate = vectors
    x = TRANSPOSITION.to_rows(call, given) if given.stride(-1) != 1 else given
    normed, x = norm_modulate(call, FLOAT_LAYER, block.norm1, x, shift, scale, forks=True)
    x = added(call, x, deferred(call, block.attn1, normed, None, None, rotary), gate, in_float=True)
    normed, x = norm_modulate(call, FLOAT_LAYER, block.norm2, x, forks=True)
    x = added(call, x, deferred(call, block.attn2, normed, text, None, None))
    normed, x = norm_modulate(call, FLOAT_LAYER, block.norm3, x, ff_shift, ff_scale, forks=True)
    x = added(call, x, feed_forwards(call, (block.ffn, normed))[0], ff_gate, in_float=True)
    return TRANSPOSITION.laid_out_like(call, given, x) if given.stride(-1) != 1 else x
