"""What `patch` did to a model or a pipeline, and what keeps any of it from running fused."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..contract.guards import CUSTOM_PROCESSOR
from ..contract.interface import LINEAR, Part
from ..hosts.forwards import innermost, name_of
from .attention import AskedAttention
from .batches import is_batch_invariant
from .binding import Binding, binding_of, forward
from .blocks import blocks_in, is_attention
from .choosing import Choice
from .forward_wrappers import wrappers_of
from .replays import replay_of
from .target import Target

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")  # A whole part of a dotted name.


@dataclass(frozen=True)
class Report:
    """By module name: `swapped` has the layer that each got, and `left` why one got none.

    `unserved` has the components, blocks and attentions for which no package has a layer. A report
    keeps no module alive.
    """

    swapped: dict[str, str]
    left: dict[str, str]
    unserved: dict[str, str]
    _modules: Mapping[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls, choice: Choice, target: Target, modules: Mapping[str, Any]) -> "Report":
        swapped = {name: each.bound.layer.name for name, each in choice.bindings.items()}
        return cls(
            swapped, choice.left, dict(_unserved(choice, target)), WeakValueDictionary(modules)
        )

    @property
    def unfused(self) -> dict[str, str]:
        """Says which parts of swapped modules run as stock code, and why, as things stand now.

        Read it again after adding hooks, or inside an autocast block.
        """
        return self._reasons(of_linears=False)

    @property
    def called(self) -> dict[str, str]:
        """Says which of their Linears, and of the modules around those, are called, and why.

        The linear op does not take such a product. Its neighbours keep their own fusions.
        """
        return self._reasons(of_linears=True)

    @property
    def attention(self) -> dict[str, str]:
        """Describes the attention of each module that runs one of samebits' now."""
        return {name: attention.describe() for name, attention in self._attentions().items()}

    @property
    def approximate(self) -> bool:
        """Tells whether any of them runs an approximation."""
        return any(each.request.kind != "exact" for each in self._attentions().values())

    @property
    def last_call(self) -> dict[str, str]:
        """Says what the blocks ran last, for each model with a bias or a count of steps."""
        attending = self._attentions()
        return {
            name: wrapper.last_call
            for name, module in self._modules.items()
            for wrapper in wrappers_of(module)
            if wrapper.last_call
            and any(each.startswith(f"{name}.".lstrip(".")) for each in attending)
        }

    @property
    def batch_invariant(self) -> list[str]:
        """Lists the models that give each sample of a batch the bytes that it gets alone."""
        return [name for name, module in self._modules.items() if is_batch_invariant(module)]

    @property
    def replay(self) -> dict[str, str]:
        """Says how many CUDA graphs each block has, or why one that could gain has none."""
        replays = {name: replay_of(module) for name, module in self._modules.items()}
        found = {name: each.graphs.describe() for name, each in replays.items() if each}
        return {name: text for name, text in found.items() if text}

    def __str__(self) -> str:
        lines = []
        sections = {
            "Swapped": self.swapped,
            "Left": self.left,
            "No package has a layer for it": self.unserved,
            "Called, and not fused into a product": self.called,
            "Stock code runs": self.unfused,
            "Attention": self.attention,
            "Replay": self.replay,
            "Last call": self.last_call,
            "Batch-invariant": dict.fromkeys(self.batch_invariant, "each sample has its own bytes"),
        }
        group = _groups([name for entries in sections.values() for name in entries])
        for heading, entries in sections.items():
            alike = Counter((group[name] or "the model", text) for name, text in entries.items())
            lines += [f"{heading}:"] if entries else []
            lines += [f"  {name} ({count}): {text}" for (name, text), count in alike.items()]
        return "\n".join(lines)

    def _reasons(self, *, of_linears: bool) -> dict[str, str]:
        return {
            f"{name}.{part}".strip("."): reason
            for name, module in self._modules.items()
            if name in self.swapped
            for part, reason in _unfused(module, of_linears).items()
            if reason
        }

    def _attentions(self) -> dict[str, AskedAttention]:
        found = {name: _active(self._modules.get(name)) for name in self.swapped}
        return {n: b.attention for n, b in found.items() if isinstance(b, Binding) and b.attention}


def _unserved(choice: Choice, target: Target) -> Iterator[tuple[str, str]]:
    """Yields each with its class. What lies inside one that is named is not named again."""
    known, everything = {*choice.bindings, *choice.left}, target.modules()
    parts = {
        f"{name}.{path}".lstrip(".")
        for name, binding in choice.bindings.items()
        for path, part, _ in _parts_in(binding, everything[name])
        if part.kind
    }
    for component, model in target.components.items():
        modules = {n: each for n, each in target.modules(component).items() if n in everything}
        if modules and known.isdisjoint(modules):
            yield component, Target.of(model).title
            continue
        blocks, named = dict(blocks_in(model, component)), list[str]()
        for name, module in modules.items():
            is_stock = name not in known and name not in parts
            is_named = name in blocks or is_attention(module)
            if is_stock and is_named and not name.startswith((*named,)):
                named.append(f"{name}.")
                yield name, type(module).__name__


def _groups(names: Collection[str]) -> dict[str, str]:
    """Writes each name with * for its first index, and for any later one that varies."""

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


def _active(module: Any) -> Binding | str:
    """Returns its binding, or why its layer is not called. A wrapper is taken to call it."""
    binding = None if module is None else binding_of(module)
    if binding is None:
        return "it is no longer patched"
    slot = innermost(module)
    is_replaced = slot is not None and slot.function is not forward
    return "its forward has been replaced since" if is_replaced else binding


def _unfused(module: Any, of_linears: bool) -> dict[str, str | None]:
    """Asks what a call would ask. The whole module is the part ""."""
    binding = _active(module)
    if isinstance(binding, str):
        return {} if of_linears else {"": binding}
    call = binding.examine(module)
    if isinstance(call, str):
        if of_linears:
            return {}
        return {"processor": "it is a custom one"} if call == CUSTOM_PROCESSOR else {"": call}
    call, x, found = call._replace(load_weights=None), _like_input(module), {}
    for path, part, skipped in _parts_in(binding, module):
        if (part.kind == LINEAR or bool(part.kind and not part.fusions)) == of_linears:
            found[path] = part.why_not(call, module, skipped, x)
    reasons = set(found.values())
    is_network = all(path.startswith("*") for path in binding.bound.layer.parts)
    return {"": reasons.pop()} if is_network and len(reasons) == 1 else found


def _parts_in(binding: Binding, module: Any) -> Iterator[tuple[str, Part, Any]]:
    """Yields the name of each part that the module has, the part, and any module that it skips."""
    inside = dict(module.named_modules(remove_duplicate=False))
    for path, part in binding.bound.layer.parts.items():
        if path.startswith("*"):
            alike = (name for name, each in inside.items() if name_of(type(each)) == part.kind)
            yield from ((name, part, inside[name]) for name in alike)
        elif part.kind is None or path in inside:
            yield path, part, inside[path] if part.kind else None


def _like_input(module: Any) -> Tensor:
    """Makes an empty tensor with the dtype of the projections, or the one that autocast gives them.

    Projections that are kept in 8 bits say nothing, and offloaded ones not where they run.
    """
    weights = sorted(module.parameters(), key=lambda weight: -weight.dim())
    weight = next((w for w in weights if w.is_floating_point() and w.element_size() > 1), None)
    if weight is not None and weight.is_cuda:
        device = weight.device
    else:
        device = torch.device("cuda" if torch.is_autocast_enabled("cuda") else "cpu")
    dtype = torch.float32 if weight is None else weight.dtype
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    return torch.empty(0, dtype=dtype, device=device)
