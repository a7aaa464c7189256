"""Finds the model packages that serve each model, and loads as much of each as holds here."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ..build import Variant, default_backend
from ..build.importer import import_variant
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.model import FAMILY, Batch, Model, Option
from ..loading import open_registry
from ..loading.layers import proved
from ..loading.resolver import Resolution
from ..loading.trust import Checker
from ..packages.registry import Op, Registry
from ..support.console import one_bar
from ..support.forks import LOADING
from .choosing import classes_of
from .target import Target

Families = dict[str, list[Any]]  # By the name of each component that is served.

_ASKED_BY: dict[Option, str] = {
    "attention": "an approximate attention or a policy=",
    "temporal_bias": "temporal_bias=",
    "repeatable": "repeatable=",
}


def load_families(
    target: Target,
    registry_path: str | os.PathLike[str] | None,
    options: Sequence[Option],
    verify: bool,
    try_out: Callable[[Families], object],
) -> Families:
    """`try_out` gets them before any check, so that it can refuse without that wait."""
    registry = open_registry(registry_path)
    serving = _serving(target, registry, options)
    packages = list(dict.fromkeys(op for ops in serving.values() for op in ops))
    with LOADING:
        device = default_backend()
    resolution = Resolution(packages, device, pinned=True, options=options, ops_from=registry)

    def by_component(families: Mapping[Op, Any]) -> Families:
        return {name: [families[op] for op in ops] for name, ops in serving.items()}

    def try_with(op: Op, family: Any) -> None:
        try_out(by_component(families | {op: family}))

    with one_bar(resolution.steps), Checker(device) as checker:
        meanwhile = (checker.check_early, checker.warm_up) if verify else ()
        built = {op.name: (op, each) for op, each in resolution.variants(*meanwhile)}
        families = {op: _family(built[op.name][1], device) for op in packages}
        try_out(by_component(families))
        for op in packages if verify else ():
            families[op] = proved(checker, families[op], op.name, built, partial(try_with, op))
    return by_component(families)


def batches_of(
    target: Target, components: Iterable[str], registry_path: str | os.PathLike[str] | None
) -> dict[str, Batch]:
    """By module name, the arguments of each model's forward. Every component needs one."""
    stated = reversed(_stated(open_registry(registry_path)).values())
    known = {kind: batch for model in stated for kind, batch in (model.batches or {}).items()}
    found: dict[str, Batch] = {}
    for component in components:
        own = {
            name: known[kind]
            for name, module in target.modules(component).items()
            for kind, base in classes_of(module).items()
            if kind in known and base.forward is type(module).forward
        }
        if not own:
            listed = ", ".join(sorted(kind.partition(":")[2] for kind in known))
            raise SamebitsError(
                f"{component or target.title} cannot be batch-invariant: samebits knows the "
                f"samples only in the forward of a {listed}"
            )
        found |= own
    return found


def _stated(registry: Registry) -> dict[Op, Model]:
    """The registry's own packages come first."""
    known = [*registry.select(None), *registry.shipped.select(None)]
    return {op: op.entry.model for op in known if op.entry.model}


def _serving(target: Target, registry: Registry, options: Sequence[Option]) -> dict[str, list[Op]]:
    """The packages of each component that has any."""
    stated = _stated(registry)
    serving = {
        name: ops
        for name in target.components
        if (ops := _packages_for(target.modules(name).values(), stated))
    }
    if not serving:
        raise SamebitsError(_unserved(target, {each.title for each in stated.values()}))
    for name, ops in serving.items():
        for op in ops:
            if lacking := [option for option in options if option not in stated[op].options]:
                where = f"{name}: " if name else ""
                offering = {each.title for each in stated.values() if lacking[0] in each.options}
                others = f"; it is for {', '.join(sorted(offering))}" if offering else ""
                asked = _ASKED_BY[lacking[0]]
                raise SamebitsError(f"{where}{op.name} does not offer {asked}{others}")
    return serving


def _packages_for(modules: Iterable[Any], stated: Mapping[Op, Model]) -> list[Op]:
    """The registry's own packages, and the shipped ones for classes that those do not serve."""
    unserved = {kind for module in modules for kind in classes_of(module)}
    found = []
    for op, model in stated.items():
        if unserved.intersection(model.classes):
            found.append(op)
            unserved -= set(model.classes)
    return found


def _unserved(target: Target, titles: Iterable[str]) -> str:
    if not target.components:
        return f"{target.title} holds no model; load its components first"
    what = target.title
    if target.is_pipeline:
        what = f"any component of {what} ({', '.join(target.components)})"
    *others, last = sorted(titles, key=str.casefold)
    listed = f"{', '.join(others)} and {last}" if others else last
    return (
        f"there is no model package for {what}. samebits serves diffusers' {listed}. "
        'For any other model there is torch.compile(model, backend="samebits"). '
        "For a model package of your own, pass its registry's folder as registry="
    )


def _family(variant: Variant, device: Backend) -> Any:
    optional = {name: import_variant(each) for name, each in variant.optional.items()}
    family = getattr(import_variant(variant), FAMILY)
    return family.using(optional).without_replaced(device == "cuda")
