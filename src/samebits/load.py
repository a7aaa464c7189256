"""Loading kernels through the stock `kernels` library, from folders that have been checked."""

import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from .build import Variant, build, default_backend, find_cached, folder
from .errors import SamebitsError
from .manifest import Backend
from .package import Package
from .pinned import fetch
from .registry import Op, Registry, shipped_path

_lock = threading.RLock()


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
    with _lock:
        # Every file of the whole tree is checked before any of it is imported.
        tree = list(resolve(op, backend, pinned))
        for found, variant in tree:
            module = import_variant(variant)
            if verify:
                from .verify.confirm import confirm  # It imports torch.

                confirm(found, variant, module, backend)
    return module


def resolve(op: Op, backend: Backend, pinned: bool) -> Iterator[tuple[Op, Variant]]:
    """The op's dependencies, and last the op itself."""
    published = fetch(op, backend) if pinned else None
    wanted = (published[1].metadata if published else op.package.manifest.general).kernel_depends
    needs = {}
    for dependency in wanted:
        # By its name, since it may have been published under another org.
        other = op.registry.op(dependency.repo_id.partition("/")[2], dependency.version)
        subtree = list(resolve(other, backend, pinned))
        yield from subtree
        needs[dependency.repo_id] = subtree[-1][1]
    if published:
        yield published[0], replace(published[1], dependencies=needs)
    else:
        variant = None if needs else find_cached(op.package, backend)
        yield op, variant or build(op.package, backend, dependencies=needs)


def open_kernel(
    package: Package, device: Backend, builds: Path | None
) -> tuple[Variant, ModuleType]:
    """The current build for a device, or the one in a folder of builds. Pins play no part."""
    variant = build(package, device) if builds is None else folder.pick(builds, package, device)
    return variant, import_variant(variant)


def import_variant(variant: Variant) -> ModuleType:
    """LOCAL_KERNELS names the very folders, so the stock loader asks no hub and picks nothing."""
    import kernels

    repo_id = f"local/{variant.metadata.name}"
    paths = {repo_id: variant.path}
    for node in variant.tree():
        for wanted in node.metadata.kernel_depends:
            if wanted.repo_id not in node.dependencies:
                raise SamebitsError(f"{node.path} needs {wanted.repo_id}, which build.toml lacks")
            paths[wanted.repo_id] = node.dependencies[wanted.repo_id].path
        if ":" in str(node.path):
            raise SamebitsError(
                f"{node.path}: LOCAL_KERNELS cannot name a path with ':'; use another folder"
            )
    with _lock:
        before = os.environ.get("LOCAL_KERNELS")
        os.environ["LOCAL_KERNELS"] = ":".join(f"{name}={path}" for name, path in paths.items())
        try:
            module: ModuleType = kernels.get_kernel(repo_id, version=variant.metadata.version)
        except Exception as error:  # The kernel's own Python runs here, and may raise anything.
            cause = " ".join(str(error).split())
            raise SamebitsError(f"{variant.path} does not load: {cause}") from error
        finally:
            if before is None:
                del os.environ["LOCAL_KERNELS"]
            else:
                os.environ["LOCAL_KERNELS"] = before
    return module
