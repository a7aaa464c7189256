"""A folder of builds, as `--from` names one: DIR/OP/build/VARIANT, from either builder."""

from dataclasses import replace
from pathlib import Path

from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.package import Package
from ..support.files import read_source
from .fit import fitting, runs_here
from .store import default_backend
from .variant import Variant


def variants_in(builds: Path, package: Package) -> list[Variant]:
    """Opens the variants in DIR/OP/build, or in DIR/OP as `nix build` leaves them."""
    repo = builds.resolve() / package.label
    folder = repo / "build" if (repo / "build").is_dir() else repo
    paths = sorted(path for path in folder.glob("torch*") if path.is_dir())
    return [Variant.open(path) for path in paths]


def require_variants(builds: Path, package: Package) -> list[Variant]:
    if variants := variants_in(builds, package):
        return variants
    raise SamebitsError(
        f"{builds / package.label} has no builds; run `samebits build --out {builds}`"
    )


def is_of(variant: Variant, package: Package) -> bool:
    """Tells if a variant was built from the package's present sources.

    The official builder records no hash of them, but it copies the Python as it is.
    """
    if (variant.metadata.name, variant.metadata.version) != (package.name, package.version):
        return False
    if made := variant.provenance:
        return made.build_hash == package.build_hash or made.source_hash == package.source_hash
    copies = {
        relative: variant.path / Path(relative).relative_to(package.python_dir)
        for relative in package.python_files
    }
    return all(
        copy.is_file() and read_source(copy) == package.sources[relative]
        for relative, copy in copies.items()
    )


def require_of(variant: Variant, package: Package) -> None:
    if not is_of(variant, package):
        raise SamebitsError(
            f"{variant.path} was built from other sources than {package.root}; build it again"
        )


def pick(builds: Path, package: Package, device: Backend) -> Variant:
    """Picks the variant for a device of this machine, with those that it needs."""
    variants = {variant.path.name: variant for variant in require_variants(builds, package)}
    # A CUDA variant serves CPU tensors too.
    for name in (*fitting(variants, device), *fitting(variants, default_backend())):
        variant = variants[name]
        if device in ("cpu", variant.backend) and runs_here(variant.archs):
            require_of(variant, package)
            return with_needs(variant, builds, package)
    raise SamebitsError(
        f"{builds / package.label} has no {device} variant for this torch and machine; "
        f"build one with `samebits build --backend {device} --out {builds}`"
    )


def with_needs(variant: Variant, builds: Path, package: Package) -> Variant:
    needs = {other.repo_id: pick(builds, other, variant.backend) for other in package.dependencies}
    optional = {other.name: pick(builds, other, variant.backend) for other in package.optional}
    return replace(variant, dependencies=needs, optional=optional)
