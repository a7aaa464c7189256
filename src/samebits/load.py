"""Loading kernels through the stock `kernels` library, from builds on this machine."""

import os
import threading
from pathlib import Path
from types import ModuleType

from .build import Variant, build, default_backend, find_cached
from .errors import SamebitsError
from .manifest import Backend
from .package import Package
from .registry import Registry, shipped_path

_lock = threading.RLock()


def get_kernel(
    name: str,
    *,
    version: int | None = None,
    verify: bool = True,
    registry: str | os.PathLike[str] | None = None,
) -> ModuleType:
    """Returns an op's module, from a local build that is made on first use.

    Args:
        name: The op's name or repo id.
        version: By default the newest.
        verify: Return the kernel only if its claims hold here: by a record of this very build in
            this environment, or else by a quick check that is run once and cached.
        registry: A registry.yaml or its folder. By default the one that samebits ships.

    Raises:
        SamebitsError: The op is unknown or cannot be built.
        VerificationError: A claim does not hold here.
    """
    op = Registry(shipped_path() if registry is None else Path(registry)).op(name, version)
    backend = default_backend()
    with _lock:
        variant = find_cached(op.package, backend) or build(op.package, backend)
        module = import_variant(op.package, variant)
        if verify:
            from .verify.confirm import confirm  # It imports torch.

            confirm(op, variant, module, backend)
    return module


def import_variant(package: Package, variant: Variant) -> ModuleType:
    return _stock_get_kernel(package, variant.repo, "cuda" if variant.is_cuda else "cpu")


def open_kernel(
    package: Package, device: Backend, builds: Path | None
) -> tuple[Variant, ModuleType]:
    """The current build for a device, or the variant that the stock loader picks in BUILDS/OP."""
    if builds is None:
        variant = build(package, device)
        return variant, import_variant(package, variant)

    repo = builds.resolve() / package.name
    if not (repo / "build").is_dir():
        raise SamebitsError(f"{repo} has no builds; run `samebits build --out {builds}`")
    # A CUDA variant serves CPU tensors too.
    backend = device if any(repo.glob("build/*-cpu-*")) else default_backend()
    module = _stock_get_kernel(package, repo, backend)
    variant = Variant.open(Path(module.__file__ or "").parent)
    if variant.provenance.source_hash != package.source_hash:
        raise SamebitsError(
            f"{repo} was built from other sources than {package.root}; "
            f"run `samebits build --out {builds}`"
        )
    return variant, module


def _stock_get_kernel(package: Package, repo: Path, backend: Backend) -> ModuleType:
    """LOCAL_KERNELS answers before any hub is asked, and nothing remote is trusted."""
    import kernels

    if ":" in str(repo):
        raise SamebitsError(
            f"{repo}: LOCAL_KERNELS cannot name a path with ':'; use another folder"
        )
    with _lock:
        before = os.environ.get("LOCAL_KERNELS")
        os.environ["LOCAL_KERNELS"] = f"{package.repo_id}={repo}"
        try:
            module: ModuleType = kernels.get_kernel(
                package.repo_id, version=package.version, backend=backend
            )
        except FileNotFoundError as error:
            raise SamebitsError(
                f"{repo} has no {backend} variant for this torch and machine; "
                f"build one with `samebits build --backend {backend}`"
            ) from error
        except Exception as error:  # The kernel's own Python runs here, and may raise anything.
            raise SamebitsError(f"{repo} does not load: {' '.join(str(error).split())}") from error
        finally:
            if before is None:
                del os.environ["LOCAL_KERNELS"]
            else:
                os.environ["LOCAL_KERNELS"] = before
    return module
