"""From a name to a module whose claims hold on this machine."""

import os
from pathlib import Path
from types import ModuleType

from ..build import default_backend
from ..build.importer import LOCK, import_variant
from ..packages.locate import shipped_path
from ..packages.registry import Registry
from .resolver import resolve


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
        registry: A registry.yaml or its folder. By default the one that samebits ships.
        pinned: With False, build from the registry's sources even if the op is published.

    Raises:
        SamebitsError: The op is unknown, cannot be built or fetched, or is not what is pinned.
        VerificationError: A claim does not hold here.
    """
    op = Registry(shipped_path() if registry is None else Path(registry)).op(name, version)
    backend = default_backend()
    with LOCK:
        # Every file of the whole tree is checked before any of it is imported.
        tree = list(resolve(op, backend, pinned))
        for found, variant in tree:
            module = import_variant(variant)
            if verify:
                from .trust import confirm

                confirm(found, variant, module, backend)
    return module
