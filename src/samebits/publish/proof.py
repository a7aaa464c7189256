"""The variants of an op that are to be published, each with a passing record of its own bytes."""

from pathlib import Path

from ..build import Variant, build, default_backend, folder, install
from ..build.fit import fitting, runs_here
from ..build.importer import import_variant
from ..errors import SamebitsError, VerificationError
from ..formats.record import Record, read_record
from ..packages import lockfile
from ..packages.registry import Op, Registry
from ..support.cache import default_builds
from ..support.console import progress, warn
from ..support.files import files_in


def gather(op: Op, builds: Path | None) -> list[Variant]:
    """Gathers all the variants in `builds`; by default those of today's sources, or a new one."""
    package = op.package
    if builds is None:
        variants = folder.variants_in(default_builds(), package)
        variants = [variant for variant in variants if folder.is_of(variant, package)]
        if not variants:
            built = build(package, default_backend())
            variants = [Variant.open(install(built, default_builds() / package.label))]
    else:
        variants = folder.require_variants(builds, package)
    for variant in variants:
        folder.require_of(variant, package)
        if variant.provenance and variant.provenance.narrowed:
            raise SamebitsError(
                f"{variant.path} was narrowed to {', '.join(variant.archs)} by --arch; "
                "build it again without"
            )
        if variant.metadata.is_dirty:
            warn(
                f"warning: {variant.path} was built from uncommitted files, and `kernels` will say "
                "so at each load; build it with `samebits release`"
            )
    return variants


def prove(
    op: Op, variant: Variant, builds: Path | None, *, save: bool, own: bool = True
) -> list[Record]:
    """Returns a variant's passing records. With none it makes one, if the device is at hand.

    Unless the op is the registry's `own`, it is a shipped one. A new record then goes beside its
    builds, since the installed package is not ours to write to.
    """
    beside = (builds or default_builds()) / op.package.label / "records"
    known = [*op.records, *map(read_record, () if own else files_in(beside, "*.json"))]
    on_gpu = variant.backend == "cuda"
    # The digest covers neither the folder's name nor the metadata, and loaders go by those.
    its = [record for record in known if record.build == variant.describe()]
    for record in its:
        if op.status(record) == "failed":
            raise _failed(variant, record)
    verified = [r for r in its if op.status(r) == "verified" and not r.quick]
    if any((record.environment.device != "cpu") == on_gpu for record in verified):
        return verified

    name = variant.path.name
    if not can_run(variant):
        raise SamebitsError(
            f"{op.name}: no passing record has the name and digest of {name}, "
            "and it cannot run here\n"
            f"Where it can, run `samebits verify {op.name} --from DIR --record`; or remove it from "
            f"{variant.path.parent}"
        )
    from ..verify import verify

    progress(f"Verifying {op.name} ({name}), which has no record yet")
    variant = folder.with_needs(variant, builds or default_builds(), op.package)
    record = verify(op, variant, import_variant(variant), variant.backend, quick=False)
    if op.status(record) != "verified":
        raise _failed(variant, record)
    record.require_every_case()
    if save and not own:
        record.write(beside)
    elif save:
        progress(f"Wrote {record.write(op.package.records_dir)}")
        lockfile.update_registry(Registry(op.registry.path))
    return [record]


def can_run(variant: Variant) -> bool:
    at_hand = variant.backend in ("cpu", default_backend())
    return (
        at_hand and bool(fitting([variant.path.name], variant.backend)) and runs_here(variant.archs)
    )


def _failed(variant: Variant, record: Record) -> VerificationError:
    cause = record.failures[0] if record.failures else "no claim could be checked"
    return VerificationError(f"{variant.path} fails on {record.environment.device}: {cause}")
