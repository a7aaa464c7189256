"""What `patch` did to a model, and what keeps any of it from running fused."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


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

    def __str__(self) -> str:
        lines = []
        sections = {"Swapped": self.swapped, "Left": self.left, "Stock code runs": self.unfused}
        for heading, entries in sections.items():
            alike: dict[tuple[str, str], int] = defaultdict(int)
            for name, text in entries.items():
                alike[re.sub(r"blocks\.\d+", "blocks.*", name) or "the model", text] += 1
            lines += [f"{heading}:"] if entries else []
            lines += [f"  {name} ({count}): {text}" for (name, text), count in alike.items()]
        return "\n".join(lines)

    def _parts_of(self, name: str) -> Iterator[tuple[str, str | None]]:
        import torch

        module, obstacles = self._model.get_submodule(name), self._obstacles
        if hasattr(module, "activation"):
            yield f"{name}.activation", obstacles.in_skipping(module.activation, torch.nn.SiLU)
        if hasattr(module, "processor"):
            yield f"{name}.processor", obstacles.in_processor(module)

        # The activations have the dtype of the projections, or the one that autocast gives them.
        weights = (p for p in module.parameters() if p.dim() == 2 and p.is_floating_point())
        weight = next((p for p in weights if p.element_size() > 1), None)
        if weight is None:
            return
        device = "cuda" if weight.is_cuda else "cpu"
        autocast = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
        for part, norm in module.named_children():
            if part.startswith("norm"):
                widest = obstacles.MAX_HEAD_SIZE if "_" in part else obstacles.MAX_WIDTH
                yield f"{name}.{part}", obstacles.in_norm(norm, dtype, weight.is_cuda, widest)
