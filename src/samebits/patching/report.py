"""What `patch` did to a model, and what keeps any of it from running fused."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .attention import describe
from .forwards import innermost, is_ours

MARK = "_samebits_patched"  # An attribute of each swapped module.
ATTENTION = "_samebits_attention"  # The one in which the attention layer looks for its own.


@dataclass(frozen=True)
class Report:
    """By module name: `swapped` has the layer that each got, and `left` why one got none."""

    swapped: dict[str, str]
    left: dict[str, str]
    _model: Any = field(repr=False, compare=False)
    _obstacles: Any = field(repr=False, compare=False)

    @property
    def unfused(self) -> dict[str, str]:
        """The parts of swapped modules for which stock code runs, and why, as things stand now.

        Read it again after adding hooks, or inside an autocast block.
        """
        found = (pair for name in self.swapped for pair in self._parts_of(name))
        return {part.lstrip("."): reason for part, reason in found if reason}

    @property
    def attention(self) -> dict[str, str]:
        """The modules that run temporal-attention now, and which kind."""
        return {name: describe(attention) for name, attention in self._attentions()}

    @property
    def approximate(self) -> bool:
        """Whether any of them runs an approximation."""
        return any(attention.kind != "exact" for _, attention in self._attentions())

    def __str__(self) -> str:
        lines = []
        sections = {
            "Swapped": self.swapped,
            "Left": self.left,
            "Stock code runs": self.unfused,
            "Attention": self.attention,
        }
        for heading, entries in sections.items():
            alike: dict[tuple[str, str], int] = defaultdict(int)
            for name, text in entries.items():
                alike[re.sub(r"blocks\.\d+", "blocks.*", name) or "the model", text] += 1
            lines += [f"{heading}:"] if entries else []
            lines += [f"  {name} ({count}): {text}" for (name, text), count in alike.items()]
        return "\n".join(lines)

    def _attentions(self) -> list[tuple[str, Any]]:
        modules = {name: self._model.get_submodule(name) for name in self.swapped}
        return [
            (name, vars(module)[ATTENTION])
            for name, module in modules.items()
            if ATTENTION in vars(module) and not _is_replaced(module)
        ]

    def _parts_of(self, name: str) -> Iterator[tuple[str, str | None]]:
        import torch

        module, obstacles = self._model.get_submodule(name), self._obstacles
        if not vars(module).get(MARK):
            yield name, "it is no longer patched"
            return
        if _is_replaced(module):
            yield name, "its forward has been replaced since"
            return
        if hasattr(module, "activation"):
            yield f"{name}.activation", obstacles.in_skipping(module.activation, torch.nn.SiLU)
        if hasattr(module, "processor"):
            yield f"{name}.processor", obstacles.in_processor(module)

        norms = {part: norm for part, norm in module.named_children() if part.startswith("norm")}
        if not norms:
            return
        # The activations have the dtype of the projections, or the one that autocast gives them.
        # Projections that are kept in 8 bits say nothing, and offloaded ones not where they run.
        weights = sorted(module.parameters(), key=lambda weight: -weight.dim())
        weight = next((w for w in weights if w.is_floating_point() and w.element_size() > 1), None)
        on_gpu = torch.is_autocast_enabled("cuda") or (weight is not None and weight.is_cuda)
        device = "cuda" if on_gpu else "cpu"
        dtype = None if weight is None else weight.dtype
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dtype

        if hasattr(module, "adaln_proj") and obstacles.norms_widen(dtype, on_gpu):
            yield f"{name}.gates", "autocast keeps the residual in float32"

        of_heads = "norm_q" in norms
        widest = obstacles.MAX_HEAD_SIZE if of_heads else obstacles.MAX_WIDTH
        reasons = {
            part: obstacles.in_norm(norm, dtype, on_gpu, widest) for part, norm in norms.items()
        }
        if of_heads and (any(reasons.values()) or module.norm_q.eps != module.norm_k.eps):
            together = "norm_q and norm_k fuse only together, and with one eps"
            reasons = {part: reason or together for part, reason in reasons.items()}
        yield from ((f"{name}.{part}", reason) for part, reason in reasons.items())


def _is_replaced(module: Any) -> bool:
    """An unknown wrapper is taken to call what it wraps."""
    slot = innermost(module)
    return slot is not None and not is_ours(slot.function)
