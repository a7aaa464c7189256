"""Decides whether a loaded kernel may go to its user: by a record, or by a cached quick check."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from filelock import Timeout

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
from .child import Child, Crash, Outcome, has_room_for_two
from .pinned import PinnedOp


@dataclass(frozen=True, eq=False)
class _Check:
    """One that is needed. `held` has the lock that makes other processes wait for its result."""

    op: Op
    variant: Variant
    refused: Mapping[str, str]
    here: Environment
    key: str
    held: ExitStack = field(default_factory=ExitStack)

    @property
    def path(self) -> Path:
        return cache_dir() / "checks" / f"{self.key}.json"

    def passes(self, record: Record) -> bool:
        return record.build.digest == self.variant.digest and self.op.status(record) == "verified"

    def has_passed(self) -> bool:
        recorded = (record for record in self.op.records if record.environment == self.here)
        return any(map(self.passes, _read_cached(self.path))) or any(map(self.passes, recorded))

    def claim(self, *, waiting: bool) -> bool:
        """Takes the lock, and tells whether the check is still to be run here."""
        try:
            self.held.enter_context(lock(self.key).acquire(blocking=waiting))
        except Timeout:
            return False
        except OSError:  # With a read-only cache each process checks for itself.
            pass
        if is_done := self.has_passed():
            self.held.close()
        return not is_done

    def why_not(self, outcome: Outcome) -> str | None:
        """Says why the outcome is no pass, or else caches it."""
        _require_same_libraries(self.here, outcome.record.environment)
        if not self.passes(outcome.record):
            return _cause(outcome.record)
        if outcome.replaced:
            return (
                f"it has the bytes of torch's own {outcome.replaced[0]} kernel, which has been "
                "replaced in this process"
            )
        try:
            write_atomic(self.path, outcome.record.to_json())
        except OSError as error:
            warn(f"The check of {self.op.name} passed, but it will run again next time: {error}")
        return None


class Checker:
    """Runs the checks of one load, in processes that start when needed and end with `with`.

    `check_early` and `warm_up` are for `Resolution.variants`, which calls them while it compiles.
    One process serves, unless there are several packages to wait for and room for a second.
    """

    def __init__(self, device: Backend) -> None:
        self._device = device
        self._children: dict[int, Child] = {}
        self._child_of: dict[str, int] = {}  # By an op's name, the one that has warmed up for it.
        self._running: list[tuple[int, _Check]] = []  # A child answers in the order of its calls.
        self._failures: dict[str, str | None] = {}  # By key, with None for a pass.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for index in {*self._children, *(index for index, _ in self._running)}:
            self._stop(index)

    def warm_up(self, ops: Sequence[Op]) -> None:
        """Begins the part of their checks that needs no build, and does not wait for it."""
        if ops and not self._children:
            count = 2 if len(ops) > 1 and has_room_for_two(self._device) else 1
            self._child_of = {op.name: place % count for place, op in enumerate(ops)}
            for index in range(count):
                self._started(index).send("warm_up", list(map(_portable, ops[index::count])))

    def check_early(self, op: Op, variant: Variant) -> None:
        """Begins an op's check. Its verdict is kept until `confirm` asks for that op."""
        with suppress(VerificationError):
            check = self._check_of(op, variant, {})
            if not check.has_passed() and check.claim(waiting=False):
                self._begin(check)

    def confirm(self, op: Op, variant: Variant, refused: Mapping[str, str] | None = None) -> None:
        """Raises VerificationError unless the claims hold here.

        `refused` has the layers and ops of a model package that are not to be used, with reasons.
        """
        check = self._check_of(op, variant, dict(refused or {}))
        self._collect()  # So no lock is held while another is waited for.
        if check.key not in self._failures and not check.has_passed() and check.claim(waiting=True):
            self._begin(check)
            self._collect()
        if cause := self._failures.get(check.key):
            raise _refusal(op, check.here, cause)

    def _check_of(self, op: Op, variant: Variant, refused: Mapping[str, str]) -> _Check:
        with LOADING:
            from ..verify.environment import describe_environment  # It imports torch.

            here = describe_environment(op.spec, self._device, import_variant(variant), variant)
        if failed := _recorded_failure(op, variant, here):
            raise _refusal(op, here, _cause(failed))
        return _Check(op, variant, refused, here, _key(op, variant, here, list(refused)))

    def _begin(self, check: _Check) -> None:
        progress(f"Checking {check.op.name} on {check.here.device}")
        index = self._child_of.get(check.op.name, 0)
        self._running.append((index, check))
        arguments = _portable(check.op), check.variant, check.refused, check.here.overrides or []
        self._started(index).send("check", *arguments)

    def _collect(self) -> None:
        """Waits for all that have begun. A crash drops those behind it, which run again later."""
        while self._running:
            index, check = self._running.pop(0)
            with check.held:
                try:
                    outcome: Outcome = self._children[index].receive()
                except Crash as ending:
                    self._stop(index)
                    self._failures[check.key] = f"the process that checked it {ending}"
                    continue
                if outcome.broke_gpu:
                    self._stop(index)
                self._failures[check.key] = check.why_not(outcome)

    def _started(self, index: int) -> Child:
        if index not in self._children:
            self._children[index] = Child(self._device)
        return self._children[index]

    def _stop(self, index: int) -> None:
        if child := self._children.pop(index, None):
            child.stop()
        for dropped in [each for each in self._running if each[0] == index]:
            self._running.remove(dropped)
            dropped[1].held.close()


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
    cure = f"`samebits verify {op.name}` shows every check"
    if isinstance(op, PinnedOp):
        cure = "That is its pinned build. Its owner can verify today's sources and publish those"
    return VerificationError(
        f"{op.name} does not hold on {environment.device}{beside}: {cause}\n"
        f"{cure}; verify=False loads it regardless"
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


def _read_cached(path: Path) -> list[Record]:
    try:
        return [read_record(path)]
    except SamebitsError:  # Missing or damaged: the check runs again.
        return []
