"""Takes the attention calls of H3's blocks, and hands every other call on."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .plan import Settings

OVERRIDE = "optimized_attention_override"

_FORWARD = "samebits_forward"
_LAYOUT = "minimax_h3_layout"


@dataclass
class _Forward:
    """One forward of the model. Early revisions of ComfyUI give `layout` only to a wrapper."""

    layout: Any
    is_planned: bool = False
    call: Callable[..., Tensor] | None = None


@dataclass(frozen=True, eq=False)
class Override:
    """`earlier` had ComfyUI's one slot for an override before."""

    settings: Settings
    earlier: Callable[..., Tensor] | None

    def __deepcopy__(self, memo: object) -> "Override":
        """A model's clone copies its options, and the op's module cannot be copied."""
        return self

    def around_forward(
        self,
        executor: Callable[..., Any],
        x: Any,
        timestep: Any,
        context: Any,
        transformer_options: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if _FORWARD in transformer_options:  # The node is in the graph twice.
            return executor(x, timestep, context, transformer_options, *args, **kwargs)
        forward = _Forward((kwargs.get("minimax_payload") or {}).get("layout"))
        options = transformer_options | {_FORWARD: forward}
        output = executor(x, timestep, context, options, *args, **kwargs)
        if not forward.is_planned:
            logging.warning(
                "samebits: no block's attention reached the temporal bias, so it had no effect. "
                "Put its node after any other that sets the attention, and leave out those that "
                "replace whole blocks, such as BlockSparseAttention."
            )
        return output

    def __call__(self, func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        output = self._attend(*args, **kwargs)
        if output is not None:
            return output
        return self.earlier(func, *args, **kwargs) if self.earlier else func(*args, **kwargs)

    def _attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        heads: int,
        mask: Tensor | None = None,
        attn_precision: object = None,
        skip_reshape: bool = False,
        skip_output_reshape: bool = False,
        **more: Any,
    ) -> Tensor | None:
        """None for a call that it declines."""
        options = more.get("transformer_options") or {}
        forward = options.get(_FORWARD) or _Forward(None)
        layout = options.get(_LAYOUT) or forward.layout
        if layout is None or not q.shape[-2] == k.shape[-2] == layout.seq_len:
            return None
        if not forward.is_planned:
            forward.call, forward.is_planned = self.settings.call_for(layout, options), True
        if forward.call is None:
            return None
        if mask is not None:
            raise ValueError("the temporal bias takes no mask, and another node has given one")
        if not skip_reshape:
            q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        output = forward.call(q, k, v, scale=more.get("scale"))
        return output if skip_output_reshape else output.transpose(1, 2).flatten(2)
