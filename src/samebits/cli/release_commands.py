"""The steps of a release with the official builder. Each may run on another machine."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .. import build as builder
from ..build import folder
from ..build.toolchain import find_nvcc
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..hub import require_extra
from ..packages.package import FrozenPackage
from ..packages.registry import Op, Registry, with_dependencies
from ..support.console import out
from .options import Device, Ops, backend_of, select

app = typer.Typer(help="The steps of a release with Nix, in their order.", no_args_is_help=True)

Builds = Annotated[Path, typer.Option(metavar="DIR", help="Where the variants are gathered.")]
Only = Annotated[Device | None, typer.Option("--backend", help="By default every backend.")]
BUILDS = Path("builds")


@app.callback()
def _require_extra() -> None:
    require_extra("huggingface-hub", "pyelftools")


@app.command()
def lock(ops: Ops = None) -> None:
    """Lock the flakes of the ops and of all that they need, and commit the locks."""
    from ..publish import nix

    own, needed = _needed(ops)
    changed = nix.lock(own.root, [op.package for op in needed if _by_nix(op, own)])
    out.print("committed the locks" if changed else "the locks are up to date")


@app.command()
def plan(ops: Ops = None, only: Only = None) -> None:
    """Print as JSON what Nix must build, and the builds of torch that can prove it."""
    from ..publish import nix

    own, needed = _needed(ops)
    builds, cudas = [], set()
    for op in (op for op in needed if _by_nix(op, own)):
        names = nix.variants(op.package, _backends(op, only))
        builds += [{"package": op.name, "variant": name} for name in names]
        cudas |= {*map(nix.cuda_of, names), nix.lacking_cuda(op.package, names)}
    print(json.dumps({"builds": builds, "torches": sorted(filter(None, cudas)) or ["auto"]}))


@app.command()
def build(op: str, variant: str, builds: Builds = BUILDS) -> None:
    """Build one variant of the plan with Nix."""
    from ..publish import nix

    print(nix.build(select([op], to_write=True)[0].package, variant, builds))


@app.command()
def prove(ops: Ops = None, builds: Builds = BUILDS, only: Only = None) -> None:
    """Build what Nix does not, then verify and record each variant that runs here."""
    from ..publish import proof

    own, needed = _needed(ops)
    for op in needed:
        for backend in _backends(op, only):
            found = _variants(builds, op, backend)
            if _by_nix(op, own) and not found:
                raise SamebitsError(
                    f"{builds} has no {backend} variant of {op.name}; "
                    "run `samebits release build` for each entry of the plan"
                )
            if not (_by_nix(op, own) or any(map(proof.can_run, found))):
                _build_here(op, backend, builds)
            elif backend == "cuda":
                _add_lacking_cuda(op, found, builds)
        for variant in proof.gather(op, builds):
            if runs := proof.can_run(variant):
                proof.prove(op, variant, builds, save=True, own=op.registry == own)
            outcome = "is proved" if runs else "needs another torch or machine"
            out.print(f"{op.name} ({variant.path.name}) {outcome}")


@app.command()
def save(ops: Ops = None) -> None:
    """After `publish`: commit the pins and the records."""
    from ..publish import nix

    own, needed = _needed(ops)
    paths = [op.package.records_dir for op in needed if op.registry == own]
    message = f"Pin {', '.join(op.name for op in select(ops))}"
    changed = nix.commit(own.root, [own.path, *paths], message)
    out.print("committed the pins and the records" if changed else "nothing to commit")


def _needed(names: list[str] | None) -> tuple[Registry, list[Op]]:
    chosen = select(names, to_write=True)
    return chosen[0].registry, with_dependencies(chosen)


def _by_nix(op: Op, own: Registry) -> bool:
    """Tells if Nix builds it: it has code to compile, and a flake in this repository."""
    in_git = op.registry == own and not isinstance(op.package, FrozenPackage)
    return in_git and op.package.manifest.torch is not None


def _backends(op: Op, only: Device | None) -> list[Backend]:
    listed = op.package.manifest.general.backends
    return [backend for backend in listed if only is None or backend == backend_of(only)]


def _variants(builds: Path, op: Op, backend: Backend) -> list[builder.Variant]:
    return [each for each in folder.variants_in(builds, op.package) if each.backend == backend]


def _add_lacking_cuda(op: Op, found: list[builder.Variant], builds: Path) -> None:
    """Builds the variant that the official builder cannot, if this torch is the one to prove it."""
    import torch

    from ..publish import nix

    lacking = nix.lacking_cuda(op.package, [variant.path.name for variant in found])
    if lacking != f"cu{torch.version.cuda}".replace(".", ""):
        return
    nvcc = find_nvcc(torch.version.cuda)
    if "{}.{}".format(*nvcc.release) != torch.version.cuda:
        raise SamebitsError(
            f"{op.name} needs nvcc {torch.version.cuda} for Blackwell, and {nvcc.path} is "
            f"{nvcc.version}; set CUDA_HOME to that toolkit (docs/builds.md has one)"
        )
    _build_here(op, "cuda", builds)


def _build_here(op: Op, backend: Backend, builds: Path) -> None:
    needs = {}
    for package in op.package.dependencies:
        found = _variants(builds, op.registry.needed(package.repo_id, package.version), backend)
        if not found:
            raise SamebitsError(f"{op.name} needs {package.name}, which has no {backend} backend")
        needs[package.repo_id] = found[0]
    variant = builder.build(op.package, backend, dependencies=needs)
    builder.install(variant, builds / op.package.label)
