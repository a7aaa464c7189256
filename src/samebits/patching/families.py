"""Finds the model packages that serve each model, and loads as much of each as holds here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..build import Variant, default_backend
from ..build.importer import import_variant
from ..contract.guards import Guards
from ..contract.interface import INTERFACE, Family
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.model import FAMILY, Batch, Model, Option
from ..loading import open_registry
from ..loading.layers import proved
from ..loading.resolver import Resolution
from ..loading.trust import Checker
from ..packages.registry import Op, Registry
from ..stock.comparing import compare
from ..support.console import one_bar
from ..support.forks import LOADING
from .choosing import Asked
from .matching import served_classes
from .target import Target

Families = dict[str, list[Family]]  # By the name of each component that is served.

_ASKED_BY: dict[Option, str] = {
    "temporal_bias": "temporal_bias=",
    "attention": "an approximate attention or a policy=",
    "repeatable": "repeatable=",
}


@dataclass(frozen=True)
class Packages:
    """The model packages of each component that has any, and what every package states."""

    registry: Registry
    components: Mapping[str, list[Op]]
    stated: Mapping[Op, Model]

    @classmethod
    def serving(cls, target: Target, path: Path | None) -> "Packages":
        registry = open_registry(path)
        stated = _stated(registry)
        components = {
            name: ops
            for name in target.components
            if (ops := _packages_for(target.modules(name).values(), stated))
        }
        if not components:
            raise SamebitsError(_unserved(target, {each.title for each in stated.values()}))
        return cls(registry, components, stated)

    def is_denoiser(self, component: str) -> bool:
        return any(self.stated[op].is_denoiser for op in self.components[component])

    def load(
        self, asked: Mapping[str, Asked], verify: bool, try_out: Callable[[Families], object]
    ) -> Families:
        """Loads them. `try_out` gets them before any check, so it can refuse without that wait."""
        options = {option for each in asked.items() for option in self._offered(*each)}
        packages = list(dict.fromkeys(op for ops in self.components.values() for op in ops))
        with LOADING:
            device = default_backend()
        resolution = Resolution(packages, device, True, options, ops_from=self.registry)

        def by_component(families: Mapping[Op, Family]) -> Families:
            return {name: [families[op] for op in ops] for name, ops in self.components.items()}

        def try_with(op: Op, family: Family) -> None:
            try_out(by_component(families | {op: family}))

        with one_bar(resolution.steps), Checker(device) as checker:
            meanwhile = (checker.check_early, checker.warm_up) if verify else ()
            built = {op.name: (op, each) for op, each in resolution.variants(*meanwhile)}
            families = {op: _family(built[op.name][1], device) for op in packages}
            for op in packages if verify else ():
                try_with(op, families[op])
                is_needed = self.stated[op].is_denoiser and [op] in self.components.values()
                trial = partial(try_with, op)
                families[op] = proved(checker, families[op], op.name, built, trial, is_needed)
        return by_component(families)

    def _offered(self, component: str, asked: Asked) -> set[Option]:
        """Returns the options that a component needs, or raises if a package lacks one."""
        needs = {option for each in set(asked.options.values()) for option in each.needs}
        for op in self.components[component]:
            for option in (n for n in _ASKED_BY if n in needs and n not in self.stated[op].options):
                where = f"{component}: " if component else ""
                offering = {each.title for each in self.stated.values() if option in each.options}
                others = f"; it is for {', '.join(sorted(offering))}" if offering else ""
                raise SamebitsError(f"{where}{op.name} does not offer {_ASKED_BY[option]}{others}")
        return needs


def batches_in(path: Path | None) -> dict[str, Batch]:
    """Returns the arguments of each whole model's forward, by its class."""
    stated = reversed(_stated(open_registry(path)).values())
    return {kind: batch for model in stated for kind, batch in (model.batches or {}).items()}


def require_interface(family: Any, source: str) -> Family:
    """Refuses a FAMILY that was written for another engine."""
    interface = getattr(family, "interface", 1)
    if interface > INTERFACE:
        raise SamebitsError(f"{source} was made for a later samebits; upgrade samebits")
    if interface < INTERFACE:
        raise SamebitsError(
            f"{source} was made for an earlier samebits. CHANGELOG.md has the steps that upgrade a "
            "model package; if it is pinned, publish it again afterwards"
        )
    checked: Family = family
    return checked


def has_package(target: Target) -> bool:
    """Tells whether one that samebits ships serves any of its modules."""
    return bool(_packages_for(target.modules().values(), _stated(open_registry(None))))


def _stated(registry: Registry) -> dict[Op, Model]:
    """Returns what each model package states. The registry's own come first."""
    known = [*registry.select(None), *registry.shipped.select(None)]
    return {op: op.entry.model for op in known if op.entry.model}


def _packages_for(modules: Iterable[Any], stated: Mapping[Op, Model]) -> list[Op]:
    """Picks the registry's own packages, and the shipped ones for the remaining classes.

    Those that serve only twins come last, since the first with a layer for a shared class wins.
    """
    listed = [kind for model in stated.values() for kind in model.classes]
    found = []
    for unserved in served_classes(modules, listed):
        for op, model in stated.items():
            if unserved.intersection(model.classes):
                found.append(op)
                unserved -= set(model.classes)
    return list(dict.fromkeys(found))


def _unserved(target: Target, titles: Iterable[str]) -> str:
    if not target.components:
        return f"{target.title} holds no model; load its components first"
    what = target.title
    if target.is_pipeline:
        what = f"any component of {what} ({', '.join(target.components)})"
    *others, last = sorted(titles, key=str.casefold)
    listed = f"{', '.join(others)} and {last}" if others else last
    return (
        f"there is no model package for {what}. samebits serves {listed}. "
        'For any other model there is torch.compile(model, backend="samebits"). '
        "For a model package of your own, pass its registry's folder as registry="
    )


def _family(variant: Variant, device: Backend) -> Family:
    """Imports a package's, without what no check could vouch for, such as replaced code."""
    exported = getattr(import_variant(variant), FAMILY, None)
    family = require_interface(exported, f"the model package {variant.metadata.name}")
    reasons = {}
    for layer in family.layers:
        functions, differences = compare(family, layer)
        changed = (f"its stock code {each}" for each in differences)
        if reason := functions.why_changed() or next(changed, None):
            reasons[layer.name] = reason
        replaced = Guards(layer, ()).replaced_kernels()
        reasons |= {op: why for op, on_gpu, why in replaced if on_gpu == (device == "cuda")}
    optional = {name: import_variant(each) for name, each in variant.optional.items()}
    return family.using(optional).without(reasons)
