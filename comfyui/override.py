"""Takes the attention calls of H3's blocks, and hands every other call on."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .plan import Settings

OVERRIDE = "optimized_attention_override"

_LAYOUT = "minimax_h3_layout"


@dataclass(frozen=True, eq=False)
class Wrapper:
    """Sets the override for one forward, above any other node's, and only if that forward needs it.

    In recent releases of ComfyUI the mere presence of one turns off a checkpoint's own attention.
    """

    settings: Settings

    def __deepcopy__(self, memo: object) -> "Wrapper":
        """Returns itself, since the op's module cannot be copied with a model's options."""
        return self

    def __call__(
        self,
        executor: Callable[..., Any],
        x: Any,
        timestep: Any,
        context: Any,
        transformer_options: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        options = dict(transformer_options)
        override = _Override(self.settings, options.get(OVERRIDE))
        if layout := (kwargs.get("minimax_payload") or {}).get("layout"):
            override.plan(layout, options)
            if not override.call:
                return executor(x, timestep, context, transformer_options, *args, **kwargs)
        if isinstance(override.other, _Override):  # Of two such nodes, the later one counts.
            override.other.was_reached = True
        options[OVERRIDE] = override
        output = executor(x, timestep, context, options, *args, **kwargs)
        if not override.was_reached:
            logging.warning(
                "samebits: no block's attention reached the temporal bias, so it had no effect. "
                "Leave out nodes that replace whole blocks, such as BlockSparseAttention."
            )
        return output


@dataclass
class _Override:
    """The attention of one forward. `other` gets the calls that it declines."""

    settings: Settings
    other: Callable[..., Tensor] | None
    layout: Any = None
    call: Callable[..., Tensor] | None = None
    was_reached: bool = False

    def plan(self, layout: Any, options: Mapping[str, Any]) -> None:
        self.layout, self.call = layout, self.settings.call_for(layout, options)

    def __call__(self, func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        output = self._attend(*args, **kwargs)
        if output is not None:
            return output
        return self.other(func, *args, **kwargs) if self.other else func(*args, **kwargs)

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
        """Runs a block's attention. Returns None for a call that it declines."""
        options = more.get("transformer_options") or {}
        layout = options.get(_LAYOUT) or self.layout  # Early revisions give it only to a wrapper.
        if layout is None or not q.shape[-2] == k.shape[-2] == layout.seq_len:
            return None
        if layout is not self.layout:
            self.plan(layout, options)
        self.was_reached = True
        if self.call is None:
            return None
        if mask is not None:
            raise ValueError("the temporal bias takes no mask, and another node has given one")
        if not skip_reshape:
            q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        output = self.call(q, k, v, scale=more.get("scale"))
        return output if skip_output_reshape else output.transpose(1, 2).flatten(2)
