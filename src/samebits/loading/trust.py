"""Decides whether a loaded kernel may go to its user: by a record, or by a cached quick check."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Self

from ..build import Variant
from ..build.importer import import_variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import Environment, Record, read_record
from ..packages.registry import Op
from ..support.cache import cache_dir, lock
from ..support.console import progress, warn
from ..support.files import content_hash, files_in, sha256_hex, write_atomic
from ..support.forks import LOADING
from .child import Child, Crash, Outcome


class Checker:
    """Runs the checks of one load, in one process that starts when needed and ends with `with`.

    `check_early` and `warm_up` are for `Resolution.variants`, which calls them while it compiles.
    """

    def __init__(self, device: Backend) -> None:
        self._device = device
        self._child: Child | None = None
        self._failures: dict[str, str | None] = {}  # By key, with None for a pass.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def warm_up(self, ops: Sequence[Op]) -> None:
        """Begins the part of their checks that needs no build, and does not wait for it."""
        if ops and not self._child:
            self._started().send("warm_up", [_portable(op) for op in ops])

    def check_early(self, op: Op, variant: Variant) -> None:
        """Checks an op, and keeps a failure until `confirm` asks for that op."""
        with suppress(VerificationError):
            self.confirm(op, variant)

    def confirm(self, op: Op, variant: Variant, refused: Mapping[str, str] | None = None) -> None:
        """Raises VerificationError unless the claims hold here.

        `refused` has the layers and ops of a model package that are not to be used, with reasons.
        """
        with LOADING:
            from ..verify.environment import describe_environment  # It imports torch.

            here = describe_environment(op.spec, self._device, import_variant(variant), variant)
        if failed := _recorded_failure(op, variant, here):
            raise _refusal(op, here, _cause(failed))
        key = _key(op, variant, here, list(refused or ()))
        if key not in self._failures:
            self._failures[key] = self._why_not(op, variant, refused or {}, here, key)
        if cause := self._failures[key]:
            raise _refusal(op, here, cause)

    def _why_not(
        self, op: Op, variant: Variant, refused: Mapping[str, str], here: Environment, key: str
    ) -> str | None:
        def proves(record: Record) -> bool:
            return record.build.digest == variant.digest and op.status(record) == "verified"

        path = cache_dir() / "checks" / f"{key}.json"
        recorded = (record for record in op.records if record.environment == here)
        if any(map(proves, _read_cached(path))) or any(map(proves, recorded)):
            return None
        with _one_process(key):
            if any(map(proves, _read_cached(path))):
                return None
            progress(f"Checking {op.name} on {here.device}")
            child = self._started()
            child.send("check", _portable(op), variant, dict(refused), here.overrides or [])
            try:
                outcome: Outcome = child.receive()
            except Crash as ending:
                self._stop()
                return f"the process that checked it {ending}"
            if outcome.broke_gpu:
                self._stop()
            _require_same_libraries(here, outcome.record.environment)
            if not proves(outcome.record):
                return _cause(outcome.record)
            if outcome.replaced:
                return (
                    f"it has the bytes of torch's own {outcome.replaced[0]} kernel, which has "
                    "been replaced in this process"
                )
            try:
                write_atomic(path, outcome.record.to_json())
            except OSError as error:
                warn(f"The check of {op.name} passed, but it will run again next time: {error}")
        return None

    def _started(self) -> Child:
        self._child = self._child or Child(self._device)
        return self._child

    def _stop(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


def _portable(op: Op) -> Op:
    """Returns a copy without what it has cached, since a spec cannot be pickled."""
    return replace(op)


def _require_same_libraries(here: Environment, there: Environment) -> None:
    """Raises if a new process gets other libraries than this one has imported.

    A function that was replaced at run time does not count: its layers are refused already.
    """
    from ..verify.library_code import is_outdated

    ours, theirs = (each.model_dump(exclude={"overrides", "code"}) for each in (here, there))
    unlike = [
        f"{name} is {theirs[name]}, not {ours[name]}" for name in ours if ours[name] != theirs[name]
    ]
    for name, digest in (here.code or {}).items():
        if digest != (there.code or {}).get(name) and (":" not in name or is_outdated(name)):
            unlike.append(f"{name} has other code")
    if unlike:
        raise SamebitsError(
            f"the kernels cannot be checked for this process, since in a new one {unlike[0]}. "
            "Restart Python after a library or its path has changed"
        )


def _recorded_failure(op: Op, variant: Variant, environment: Environment) -> Record | None:
    """Returns a failed complete run, which finds faults that the quick check would miss.

    Only a complete run of this very build outweighs the failure of another.
    """
    here = [r for r in op.records if r.environment.place == environment.place]
    own = [r for r in here if r.build.digest == variant.digest and op.status(r) != "stale"]
    return next((record for record in own or here if op.status(record) == "failed"), None)


def _cause(record: Record) -> str:
    return str(record.failures[0]) if record.failures else "no claim could be checked"


def _refusal(op: Op, environment: Environment, cause: str) -> VerificationError:
    theirs = [name for name in environment.libraries if name != "kernels"]
    beside = f", with the installed {' and '.join(theirs)}" if theirs else ""
    return VerificationError(
        f"{op.name} does not hold on {environment.device}{beside}: {cause}\n"
        f"`samebits verify {op.name}` shows every check; verify=False loads it regardless"
    )


def _key(op: Op, variant: Variant, environment: Environment, without: Sequence[str]) -> str:
    builds = [each.digest for each in (*variant.tree(), *variant.optional.values())]
    checked = op.code_hash or op.source_hash, builds, sorted(without)
    return content_hash([*checked, environment.model_dump(), _tool_hashes()])


@cache
def _tool_hashes() -> list[str]:
    """Hashes the code that checks, so that a stricter tool checks again."""
    tool = Path(__file__).parents[1]
    folders = ("verify", "patching", "hosts", "stock", "contract", "spec_parts")
    paths = (path for name in folders for path in files_in(tool / name, "**/*.py"))
    return [sha256_hex(path.read_bytes()) for path in (*paths, tool / "loading/child_main.py")]


@contextmanager
def _one_process(key: str) -> Iterator[None]:
    """Makes other processes wait for the result. With a read-only cache each checks for itself."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(lock(key))
        yield


def _read_cached(path: Path) -> list[Record]:
    try:
        return [read_record(path)]
    except SamebitsError:  # Missing or damaged: the check runs again.
        return []
