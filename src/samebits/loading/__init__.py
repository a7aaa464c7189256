"""From a name to a module whose claims hold on this machine."""

import os
from functools import partial
from pathlib import Path
from types import ModuleType

from ..build import default_backend
from ..build.importer import import_variant
from ..errors import SamebitsError
from ..packages.locate import nearest_folder
from ..packages.registry import Registry
from ..packages.shipped import shipped_path
from ..support.console import one_bar, step_done
from ..support.forks import LOADING
from .pickling import make_picklable
from .resolver import Resolution
from .trust import Checker


def get_kernel(
    name: str,
    *,
    version: int | None = None,
    verify: bool = True,
    registry: str | os.PathLike[str] | None = None,
    pinned: bool = True,
) -> ModuleType:
    """Returns an op's module: the build that the registry pins, or else one made on first use.

    Args:
        name: The op's name or repo id.
        version: By default the newest.
        verify: Return the kernel only if its claims hold here: by a record of this very build in
            this environment, or else by a quick check that is run once and cached.
        registry: A registry.yaml or its folder. Its ops go before those that samebits ships.
        pinned: With False, build from the registry's sources even if the op is published.

    Raises:
        SamebitsError: The op is unknown, cannot be built or fetched, or is not what is pinned.
        VerificationError: A claim does not hold here.
    """
    opened = open_registry(registry)
    if registry is None and name not in opened.names:
        _suggest_registry(name)
    op = opened.find(name, version)
    with LOADING:
        backend = default_backend()
    resolution = Resolution([op], backend, pinned)
    with one_bar(resolution.steps), Checker(backend) as checker:
        meanwhile = (checker.check_early, checker.warm_up) if verify else ()
        for found, variant in resolution.variants(*meanwhile):
            module = import_variant(variant)
            if verify:
                checker.confirm(found, variant)
            step_done()
    where = None if registry is None else str(opened.path.resolve())
    again = partial(get_kernel, op.name, version=op.version, registry=where, pinned=pinned)
    make_picklable(module, partial(again, verify=False))  # Only a class is wanted there.
    return module


def open_registry(path: str | os.PathLike[str] | None) -> Registry:
    return Registry(shipped_path() if path is None else Path(path))


def _suggest_registry(name: str) -> None:
    """Raises if the nearest registry has the op. It is code, so it is never loaded unasked."""
    folder = nearest_folder()
    if folder and name in Registry(folder).names:
        raise SamebitsError(
            f"samebits ships no op {name!r}; for the one here, pass registry={str(folder)!r}"
        )
