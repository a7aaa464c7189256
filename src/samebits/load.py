"""Loading kernels through the stock `kernels` library, from builds on this machine."""

import os
import threading
from pathlib import Path
from types import ModuleType

from .build import Variant, build, default_backend, find_cached
from .console import progress
from .errors import SamebitsError, VerificationError
from .files import cache_dir, content_hash, write_atomic
from .manifest import Backend
from .package import Package
from .record import Record, read_record
from .registry import Op, Registry, shipped_path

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
            _confirm(op, variant, module, backend)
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
        except (OSError, RuntimeError, ValueError) as error:
            raise SamebitsError(f"{repo} does not load: {' '.join(str(error).split())}") from error
        finally:
            if before is None:
                del os.environ["LOCAL_KERNELS"]
            else:
                os.environ["LOCAL_KERNELS"] = before
    return module


def _confirm(op: Op, variant: Variant, module: ModuleType, device: Backend) -> None:
    from .verify import describe_environment, verify

    environment = describe_environment(op.package, device)

    def proves(record: Record) -> bool:
        same_run = record.build.digest == variant.digest and record.environment == environment
        return same_run and record.status(op.source_hash) == "verified"

    cached = (
        cache_dir() / "checks" / f"{content_hash([variant.digest, environment.model_dump()])}.json"
    )
    if any(map(proves, [*op.records, *_cached_record(cached)])):
        return
    progress(f"Checking {op.name} on {environment.device}")
    record = verify(op, variant, module, device, quick=True)
    if not proves(record):
        cause = record.failures[0] if record.failures else "no claim could be checked"
        raise VerificationError(
            f"{op.name} does not hold on {environment.device}: {cause}\n"
            f"`samebits verify {op.name}` shows every check; verify=False loads it regardless"
        )
    try:
        write_atomic(cached, record.to_json())
    except OSError as error:
        progress(f"The check passed, but it will run again next time: {error}")


def _cached_record(path: Path) -> list[Record]:
    try:
        return [read_record(path)]
    except SamebitsError:  # Missing or damaged: the check runs again.
        return []
