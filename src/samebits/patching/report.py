"""What `patch` did to a model or a pipeline, and what keeps any of it from running fused."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .attention import describe
from .forwards import innermost, is_ours, plan_on
from .surroundings import is_batch_invariant, steps_around
from .target import Target

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")  # A whole part of a dotted name.


@dataclass(frozen=True)
class Report:
    """By module name: `swapped` has the layer that each got, and `left` why one got none."""

    swapped: dict[str, str]
    left: dict[str, str]
    _target: Target = field(repr=False, compare=False)
    _layers: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def unfused(self) -> dict[str, str]:
        """The parts of swapped modules for which stock code runs, and why, as things stand now.

        Read it again after adding hooks, or inside an autocast block.
        """
        return {
            f"{name}.{part}".strip("."): reason
            for name in self.swapped
            for part, reason in self._parts_of(name).items()
        }

    @property
    def attention(self) -> dict[str, str]:
        """The modules that run one of samebits' attentions now, and which kind."""
        return {name: describe(attention) for name, attention in self._attentions().items()}

    @property
    def approximate(self) -> bool:
        """Whether any of them runs an approximation."""
        return any(attention.kind != "exact" for attention in self._attentions().values())

    @property
    def last_call(self) -> dict[str, str]:
        """For each model with a bias or an approximation, what its blocks ran in its last call."""
        attending = self._attentions()
        return {
            name: step.last_call
            for name, module in self._target.modules().items()
            for step in steps_around(module)
            if hasattr(step, "last_call")
            and any(each.startswith(f"{name}.".lstrip(".")) for each in attending)
        }

    @property
    def batch_invariant(self) -> list[str]:
        """The models that give each sample of a batch the bytes that it gets alone."""
        return [name for name, each in self._target.modules().items() if is_batch_invariant(each)]

    def __str__(self) -> str:
        lines = []
        sections = {
            "Swapped": self.swapped,
            "Left": self.left,
            "Stock code runs": self.unfused,
            "Attention": self.attention,
            "Last call": self.last_call,
            "Batch-invariant": dict.fromkeys(self.batch_invariant, "each sample has its own bytes"),
        }
        group = _groups([name for entries in sections.values() for name in entries])
        for heading, entries in sections.items():
            alike = Counter((group[name] or "the model", text) for name, text in entries.items())
            lines += [f"{heading}:"] if entries else []
            lines += [f"  {name} ({count}): {text}" for (name, text), count in alike.items()]
        return "\n".join(lines)

    def _attentions(self) -> dict[str, Any]:
        modules = {name: self._target.module(name) for name in self.swapped}
        plans = {name: plan_on(module) for name, module in modules.items() if not _idle(module)}
        return {name: plan.attention for name, plan in plans.items() if plan.attention}

    def _parts_of(self, name: str) -> Mapping[str, str]:
        module = self._target.module(name)
        return {"": reason} if (reason := _idle(module)) else self._layers[name].unfused(module)


def _groups(names: Collection[str]) -> dict[str, str]:
    """Each name with * for its first index, and for any later one that varies."""

    def container(index: re.Match[str]) -> str:
        return _INDEX.sub("*", index.string[: index.start()])

    def starred(index: re.Match[str]) -> str:
        is_fixed = "*" in container(index) and len(indices[container(index)]) == 1
        return index[0] if is_fixed else "*"

    indices = defaultdict(set)
    for name in names:
        for index in _INDEX.finditer(name):
            indices[container(index)].add(index[0])
    return {name: _INDEX.sub(starred, name) for name in names}


def _idle(module: Any) -> str | None:
    """Why its layer is not called at all. An unknown wrapper is taken to call what it wraps."""
    if not plan_on(module):
        return "it is no longer patched"
    slot = innermost(module)
    return "its forward has been replaced since" if slot and not is_ours(slot.function) else None
