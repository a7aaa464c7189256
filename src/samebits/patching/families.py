"""Finds the model packages that serve a model, and loads as much of each as holds here."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ..build import Variant, default_backend
from ..build.importer import import_variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.model import FAMILY, Option
from ..loading import open_registry
from ..loading.resolver import Resolution
from ..packages.registry import Op, Registry
from ..support.console import one_bar, step_done, warn
from ..support.forks import LOADING
from .swaps import classes_of, modules_of


def load_families(
    model: Any,
    registry_path: str | os.PathLike[str] | None,
    options: Sequence[Option],
    verify: bool,
    try_out: Callable[[list[Any]], object],
) -> list[Any]:
    """`try_out` gets them before any check, so that it can refuse without that wait."""
    registry = open_registry(registry_path)
    packages = _serving(model, registry, options)
    with LOADING:
        device = default_backend()
    resolution = Resolution(packages, device, pinned=True, options=options, ops_from=registry)

    def check_early(op: Op, variant: Variant) -> None:
        """A pass is cached. A failure is met again, and dealt with, if the op is needed."""
        if verify:
            with suppress(VerificationError):
                _confirm(op, variant, import_variant(variant), device)

    def warm_up(ops: list[Op]) -> None:
        with LOADING:
            from ..loading.trust import prepare  # It imports torch.
        prepare(ops if verify else [], device)

    with one_bar(resolution.steps):
        built = {op.name: (op, each) for op, each in resolution.variants(check_early, warm_up)}
        families = [_family(built[op.name][1], device) for op in packages]
        try_out(families)
        for index, op in enumerate(packages if verify else ()):
            others = families[:index] + families[index + 1 :]
            families[index] = _proved(families[index], op.name, built, device, try_out, others)
    return families


def _serving(model: Any, registry: Registry, options: Sequence[Option]) -> list[Op]:
    """The registry's own packages, and the shipped ones for classes that those do not serve."""
    known = [*registry.select(None), *registry.shipped.select(None)]
    served = {op: op.entry.model for op in known if op.entry.model}
    unserved = {kind for module in modules_of(model).values() for kind in classes_of(module)}
    found = []
    for op, stated in served.items():
        if unserved.intersection(stated.classes):
            found.append(op)
            unserved -= set(stated.classes)
    if not found:
        titles = " or ".join(dict.fromkeys(each.title for each in served.values()))
        raise SamebitsError(
            f"{type(model).__name__} has no {titles} module; pass the pipeline's transformer, "
            "or with registry= the folder that has your own model package"
        )
    for op in found:
        if lacking := [option for option in options if option not in served[op].options]:
            raise SamebitsError(f"{op.name} does not offer {lacking[0]}=")
    return found


def _family(variant: Variant, device: Backend) -> Any:
    optional = {name: import_variant(each) for name, each in variant.optional.items()}
    family = getattr(import_variant(variant), FAMILY)
    return family.using(optional).without_replaced(device == "cuda")


def _proved(
    family: Any,
    name: str,
    built: dict[str, tuple[Op, Variant]],
    device: Backend,
    try_out: Callable[[list[Any]], object],
    others: list[Any],
) -> Any:
    """The family without each op and layer that fails its check. An option's op must pass."""
    for op, variant in (built[each] for each in built if each in family.ops):
        try:
            _confirm(op, variant, import_variant(variant), device)
        except VerificationError as error:
            if op.name in family.optional:
                raise
            family = _without(family, op.name, str(error).splitlines()[0])
        step_done()

    package, variant = built[name]

    def check(candidate: Any, variant: Variant) -> None:
        module = SimpleNamespace(**{FAMILY: candidate})
        _confirm(package, variant, module, device, list(candidate.refused))

    def remaining() -> list[str]:
        return [layer.name for layer in family.layers if layer.name not in family.refused]

    try:
        check(family, variant)
    except VerificationError:
        names = remaining()
        for layer in names:
            alone = family.without({other: "not now" for other in names if other != layer})
            try:
                check(alone, replace(variant, optional={}))
            except VerificationError as error:
                cause = str(error).splitlines()[0]
                family = _without(
                    family, layer, f"it differs from the installed stock code: {cause}"
                )
        if remaining() in ([], names):  # No one layer is at fault.
            raise
        try_out([family, *others])
        check(family, variant)
    return family


def _confirm(
    op: Op, variant: Variant, module: object, device: Backend, without: Sequence[str] = ()
) -> None:
    with LOADING:
        from ..loading.trust import confirm  # It imports torch.
    confirm(op, variant, module, device, without)


def _without(family: Any, name: str, reason: str) -> Any:
    warn(f"Stock code runs in place of samebits' {name}: {reason}")
    return family.without({name: reason})
