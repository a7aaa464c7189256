"""Imports a variant through the stock `kernels` library."""

import os
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.package import Package
from ..support.forks import LOADING
from . import folder
from .store import build_all
from .variant import Variant


def open_kernel(
    package: Package, device: Backend, builds: Path | None
) -> tuple[Variant, ModuleType]:
    """Imports the current build for a device, or the one in `builds`. Pins play no part."""
    if builds is None:
        *others, variant = build_all([*package.optional, package], device)
        variant = replace(variant, optional={other.metadata.name: other for other in others})
    else:
        variant = folder.pick(builds, package, device)
    return variant, import_variant(variant)


def import_variant(variant: Variant) -> ModuleType:
    """Imports a variant. LOCAL_KERNELS names its folders, so the stock loader asks no hub."""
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
    with LOADING:
        import kernels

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
