"""Whether a loaded kernel may be handed to its user: by a record, or by a cached quick check."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from ..build import Variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import Environment, Record, read_record
from ..packages.registry import Op
from ..support.cache import cache_dir, lock
from ..support.console import progress, warn
from ..support.files import content_hash, files_in, sha256_hex, write_atomic
from ..verify.ambient import in_fresh_thread
from ..verify.environment import describe_environment
from ..verify.rehearsal import rehearse
from ..verify.run import verify


def confirm(
    op: Op, variant: Variant, module: object, device: Backend, without: Sequence[str] = ()
) -> None:
    """Raises VerificationError unless the claims hold here.

    `without` names the parts of a model package that are switched off in `module`.
    """
    environment = in_fresh_thread(lambda: describe_environment(op.spec, device, module, variant))
    if failed := _recorded_failure(op, variant, environment):
        raise _refusal(op, failed)

    def proves(record: Record) -> bool:
        same_run = record.build.digest == variant.digest and record.environment == environment
        return same_run and op.status(record) == "verified"

    key = _key(op, variant, environment, without)
    path = cache_dir() / "checks" / f"{key}.json"
    if any(map(proves, _read_cached(path))) or any(map(proves, op.records)):
        return
    with _one_process(key):
        if any(map(proves, _read_cached(path))):
            return
        progress(f"Checking {op.name} on {environment.device}")
        record = in_fresh_thread(lambda: verify(op, variant, module, device, quick=True))
        if op.status(record) != "verified":
            raise _refusal(op, record)
        try:
            write_atomic(path, record.to_json())
        except OSError as error:
            warn(f"The check of {op.name} passed, but it will run again next time: {error}")


def prepare(ops: Sequence[Op], device: Backend) -> None:
    """Does the part of their checks that needs no build."""
    if ops:
        in_fresh_thread(lambda: rehearse([op.spec for op in ops], device))


def _recorded_failure(op: Op, variant: Variant, environment: Environment) -> Record | None:
    """A complete run finds faults that the quick check would miss.

    Only a complete run of this very build outweighs the failure of another.
    """
    here = [r for r in op.records if r.environment.place == environment.place]
    own = [r for r in here if r.build.digest == variant.digest and op.status(r) != "stale"]
    return next((record for record in own or here if op.status(record) == "failed"), None)


def _refusal(op: Op, record: Record) -> VerificationError:
    cause = record.failures[0] if record.failures else "no claim could be checked"
    theirs = [name for name in record.environment.libraries if name != "kernels"]
    beside = f", with the installed {' and '.join(theirs)}" if theirs else ""
    return VerificationError(
        f"{op.name} does not hold on {record.environment.device}{beside}: {cause}\n"
        f"`samebits verify {op.name}` shows every check; verify=False loads it regardless"
    )


def _key(op: Op, variant: Variant, environment: Environment, without: Sequence[str]) -> str:
    builds = [each.digest for each in (*variant.tree(), *variant.optional.values())]
    checked = op.code_hash or op.source_hash, builds, sorted(without)
    return content_hash([*checked, environment.model_dump(), _checker()])


@cache
def _checker() -> list[str]:
    """The tool's own code is part of the key, so that a stricter one checks again."""
    tool = Path(__file__).parents[1]
    folders = ("verify", "patching", "spec_parts")
    paths = (path for name in folders for path in files_in(tool / name, "**/*.py"))
    return [sha256_hex(path.read_bytes()) for path in paths]


@contextmanager
def _one_process(key: str) -> Iterator[None]:
    """The others wait, and then find its result. With a read-only cache each checks for itself."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(lock(key))
        yield


def _read_cached(path: Path) -> list[Record]:
    try:
        return [read_record(path)]
    except SamebitsError:  # Missing or damaged: the check runs again.
        return []
