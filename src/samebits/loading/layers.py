"""Checks a model package, and switches off each of its ops and layers that fails."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, Self, TypeVar

from ..build import Variant
from ..errors import VerificationError
from ..packages.registry import Op
from ..support.console import step_done, warn
from .trust import Checker


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Checkable(Protocol):
    """What the checks need of a model package's FAMILY."""

    @property
    def layers(self) -> Sequence[Named]: ...

    @property
    def refused(self) -> Mapping[str, str]: ...

    @property
    def optional(self) -> Collection[str]: ...

    @property
    def ops(self) -> Collection[str]: ...

    def without(self, reasons: Mapping[str, str]) -> Self: ...


F = TypeVar("F", bound=Checkable)


def proved(
    checker: Checker,
    family: F,
    name: str,
    built: Mapping[str, tuple[Op, Variant]],
    try_out: Callable[[F], object],
    is_needed: bool = True,
) -> F:
    """Returns the family without each op and layer that fails its check.

    Args:
        name: The model package's, which `built` has beside its ops.
        try_out: Gets a family that has lost layers before its last check, and may refuse it.
        is_needed: With False, a package that fails as a whole only loses all its layers.

    Raises:
        VerificationError: An option's op fails, or a needed package and no one layer is at fault.
    """
    for op, variant in (built[each] for each in built if each in family.ops):
        try:
            checker.confirm(op, variant)
        except VerificationError as error:
            if op.name in family.optional:
                raise
            family = _without(family, op.name, _first_line(error))
        step_done()

    package, variant = built[name]
    try:
        checker.confirm(package, variant, family.refused)
    except VerificationError as error:
        names = [layer.name for layer in family.layers if layer.name not in family.refused]
        faults = _faults(checker, package, replace(variant, optional={}), family.refused, names)
        if len(faults) in (0, len(names)):
            if is_needed:
                raise
            warn(f"Stock code runs in place of samebits' {name}: {_first_line(error)}")
            return family.without(dict.fromkeys(names, _first_line(error)))
        for layer, cause in faults.items():
            family = _without(family, layer, f"it differs from the installed stock code: {cause}")
        try_out(family)
        checker.confirm(package, variant, family.refused)
    return family


def _faults(
    checker: Checker, package: Op, variant: Variant, refused: Mapping[str, str], names: list[str]
) -> dict[str, str]:
    """Checks each layer alone, and returns why those fail that do."""
    faults = {}
    for name in names:
        others = {other: "another layer is being checked" for other in names if other != name}
        try:
            checker.confirm(package, variant, {**refused, **others})
        except VerificationError as error:
            faults[name] = _first_line(error)
    return faults


def _without(family: F, name: str, reason: str) -> F:
    warn(f"Stock code runs in place of samebits' {name}: {reason}")
    return family.without({name: reason})


def _first_line(error: VerificationError) -> str:
    return str(error).splitlines()[0]
