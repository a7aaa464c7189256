"""Finds the layer for a module: that of its class, or that of a class with the same code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from torch import Tensor

from ..contract.guards import Guards, methods_of
from ..contract.interface import Call, Family, Fusion, Layer, Part
from ..hosts.diffusers import DISPATCH_FUNCTION
from ..hosts.forwards import name_of
from ..stock.snapshot import FunctionSnapshot
from ..stock.twins import classes_beside, original_named, shared_code
from .binding import BoundLayer, has_a_layer
from .blocks import is_attention

Match = tuple[Family, BoundLayer]


def classes_of(module: Any) -> dict[str, Any]:
    """Returns its class and that one's bases, by "MODULE:CLASS"."""
    return {name_of(each): each for each in type(module).__mro__}


def served_classes(modules: Iterable[Any], listed: Sequence[str]) -> tuple[set[str], set[str]]:
    """Picks the listed classes that the modules have, and those that they have only twins of."""
    found, copied = set[str](), set[str]()
    for module in {_classes_in(module): module for module in modules}.values():
        if own := classes_of(module).keys() & listed:
            found |= own
            continue
        for name, original, twin in _originals(module, listed):
            # An attention module's own forward only calls its processor.
            processors = _processors_for(module, twin, original, classes_beside(original))
            if not is_attention(module) or any(processors):
                copied.add(name)
    return found, copied - found


class Layers:
    """Those of some families, of which the first to have one for a class serves it."""

    def __init__(self, families: Sequence[Family]) -> None:
        layers = [(family, layer) for family in families for layer in family.layers]
        self._layers = {layer.kind: (family, layer) for family, layer in reversed(layers)}
        self._kinds = list(dict.fromkeys(layer.kind for _, layer in layers))
        self._bound = cache(BoundLayer.of)
        self._matches: dict[object, Match | None] = {}

    def match(self, module: Any) -> Match | None:
        if (key := _classes_in(module)) not in self._matches:
            self._matches[key] = next(self._matches_of(module), None)
        return self._matches[key]

    def _matches_of(self, module: Any) -> Iterator[Match]:
        own = [(n, kind, kind) for n, kind in classes_of(module).items() if n in self._layers]
        for name, original, twin in own or _originals(module, self._kinds):
            family, layer = self._layers[name]
            if bound := _for_twins(family, self._bound(family, layer, original), module, twin):
                yield family, bound


def is_twin(bound: BoundLayer) -> bool:
    return name_of(bound.stock) != bound.layer.kind


def as_original(parent: Any, bound: BoundLayer) -> Any:
    """Returns a view of a twin's parent in the class of its original, if it is a twin too."""
    original = original_named(bound.layer.kind, bound.stock) if is_twin(bound) else None
    known = map(name_of, classes_beside(original) if original else ())
    for _, kind, _ in _originals(parent, list(known)):
        view: Any = object.__new__(kind)
        vars(view).update(vars(parent))
        return view
    return parent


@dataclass(frozen=True)
class _TwinPart:
    """A part whose module is of `kind`, a twin of the class that the layer names."""

    part: Part
    kind: str

    @property
    def fusions(self) -> tuple[Fusion, ...]:
        return self.part.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return self.part.why_not(call, owner, module, x)


def _for_twins(family: Family, bound: BoundLayer, module: Any, kind: type) -> BoundLayer | None:
    """Extends a layer and its guards to the twins among a module's class, processor and parts.

    Returns None for a twin of an attention module that has no twin of the processor.
    """
    layer, stock = bound.layer, bound.stock
    methods = methods_of(family.stock, layer)
    proved = shared_code((stock, kind), submodules=_children(module), methods=methods)
    processors = dict(_twin_processors(layer, module, kind, stock))
    if proved is None or (layer.processors and kind is not stock and not processors):
        return None
    parts, inside = dict(layer.parts), dict(module.named_modules(remove_duplicate=False))
    for path, part in layer.parts.items():
        twin = type(inside.get(path))
        original = original_named(part.kind, twin) if part.kind and path in inside else None
        if original and (code := shared_code((original, twin))):
            parts[path], proved = _TwinPart(part, name_of(twin)), proved | code
    proved = proved.union(*processors.values())
    if kind is stock and not proved:
        return bound

    proved |= {f"{name_of(kind)}.{name}" for name in methods}  # It may inherit some.
    dispatchers = {name for name in proved if name.endswith(f":{DISPATCH_FUNCTION}")}
    processors_too = tuple(dict.fromkeys((*layer.processors, *processors)))
    layer = replace(layer, parts=parts, processors=processors_too)
    return replace(
        bound,
        layer=layer,
        stock=kind,
        functions=FunctionSnapshot(bound.functions.names, proved - dispatchers),
        guards=Guards(layer, methods, has_a_layer),
        native=bound.native and FunctionSnapshot(bound.native.names, dispatchers),
    )


def _twin_processors(
    layer: Layer, module: Any, kind: type, stock: type
) -> Iterator[tuple[str, set[str]]]:
    """Yields each that the module has or may get, and the functions that show it to be a twin."""
    originals = list(filter(None, (original_named(name, kind) for name in layer.processors)))
    for original, twin, code in _processors_for(module, kind, stock, originals):
        # A layer tells its processors apart by name, and finds their dispatcher by name.
        is_named_alike = len(layer.processors) == 1 or twin.__name__ == original.__name__
        dispatches = (f"{each.__module__}:{DISPATCH_FUNCTION}" in code for each in (original, twin))
        if is_named_alike and len(set(dispatches)) == 1:
            yield name_of(twin), code


def _processors_for(
    module: Any, kind: type, stock: type, originals: Sequence[type]
) -> Iterator[tuple[type, type, set[str]]]:
    """Yields each that has an original's code, of the module's own and those beside its class."""
    if not is_attention(module):
        return
    for twin in dict.fromkeys([type(module.processor), *classes_beside(kind)]):
        for original in (each for each in originals if "__call__" in vars(each)):
            code = shared_code((original, twin), (stock, kind), submodules=_children(module))
            if code is not None:
                yield original, twin, code


def _originals(module: Any, names: Sequence[str]) -> Iterator[tuple[str, type, type]]:
    """Yields each named class that has the code of the class with the module's forward."""
    twin = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    for name in names:
        original = original_named(name, twin)
        if original and shared_code((original, twin), submodules=_children(module)):
            yield name, original, twin


def _children(module: Any) -> set[str]:
    return {name for name, _ in module.named_children()}


def _classes_in(module: Any) -> tuple[object, ...]:
    """Returns a value that is equal for two modules which get the same layer and guards."""
    inside = ((name, type(each)) for name, each in module.named_children())
    return type(module), type(getattr(module, "processor", None)), *inside
