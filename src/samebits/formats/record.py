"""A record: what `samebits verify` found for one op version in one environment."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, Protocol

import pydantic
from packaging.version import Version

from ..errors import SamebitsError
from ..support.files import write_atomic
from . import documents
from .documents import Number, Schema

FORMAT = 2

ClaimKind = Literal["bitwise", "repeatable", "batch-invariant", "portable", "bounded"]
Status = Literal["verified", "failed", "stale", "untested"]
RivalStatus = Literal["same", "faulty", "different", "crashed", "not imported"]
CASE_CHECK = "case "  # Begins the check's name in the verdict on a case that did not run.


class Comparison(Schema):
    """Two tensors, by their bytes. The distances are over pairs of finite values."""

    equal: bool
    differ: int
    numel: int
    max_abs: float
    max_ulp: int
    first_index: list[int] | None = None


class Accuracy(Schema):
    """A tensor against its exact value."""

    outside_bound: int
    correctly_rounded: float
    max_abs: float
    rms: float | None = None
    relative: float | None = None
    first_index: list[int] | None = None


class TensorResult(Schema):
    claims: list[ClaimKind]
    fingerprint: str | None = None
    vs_reference: Comparison
    vs_rerun: Comparison
    vs_cpu: Comparison | None = None
    vs_samebits: Comparison | None = None
    accuracy: Accuracy | None = None
    reference_accuracy: Accuracy | None = None
    reference_vs_rerun: Comparison | None = None


class CaseResult(Schema):
    function: str
    name: str
    full: bool
    inputs_fingerprint: str | None = None
    tensors: dict[str, TensorResult]


class Verdict(Schema):
    function: str
    check: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.function}: {self.check}: {self.detail or self.status}"


class Build(Schema):
    id: str
    variant: str
    digest: str
    archs: list[str]
    compilers: dict[str, str]
    flags: dict[str, list[str]]


class Environment(Schema):
    device: str
    capability: str | None = None
    instruction_set: str
    processor: str | None = None
    torch: str
    cuda: str | None = None
    python: str
    tf32: bool
    libraries: dict[str, str]
    cudnn: int | None = None
    overrides: list[str] | None = None
    code: dict[str, str] | None = None
    triton: str | None = None

    @property
    def place(self) -> tuple[str | None, ...]:
        """Identifies the place, within which a repeatable result has the same bytes."""
        processor = self.processor if self.device == "cpu" else None
        return self.device, self.instruction_set, processor, self.torch


class Reference(Schema):
    name: str
    dispatched_to: list[str]


class Rival(Schema):
    """Another implementation, run in place of one of the op's functions."""

    source: str
    function: str | None = None
    status: RivalStatus
    detail: str
    claims: list[Verdict] = pydantic.Field(default_factory=list)
    faults: list[Verdict] = pydantic.Field(default_factory=list)
    cases: list[CaseResult] = pydantic.Field(default_factory=list)


class Record(Schema):
    format: Number = FORMAT
    op: str
    version: Number
    source_hash: str
    code_hash: str | None = None
    date: str
    quick: bool
    build: Build
    environment: Environment
    references: dict[str, Reference]
    dispatched_to: dict[str, list[str]] | None = None
    claims: Annotated[list[Verdict], pydantic.Field(min_length=1)]
    faults: list[Verdict]
    controls: list[Verdict]
    cases: list[CaseResult]
    against: list[Rival] | None = None

    @property
    def verdicts(self) -> list[Verdict]:
        return [*self.claims, *self.faults, *self.controls]

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.status == "failed"]

    def status(self, source_hash: str, code_hash: str | None = None) -> Status:
        if not is_current(self, source_hash, code_hash):
            return "stale"
        if self.failures:
            return "failed"
        return "verified" if any(v.status == "passed" for v in self.claims) else "untested"

    def require_every_case(self) -> None:
        for verdict in self.claims:
            if verdict.check.startswith(CASE_CHECK):
                raise SamebitsError(
                    f"a record needs every case, and this one was skipped: {verdict}"
                )

    def to_json(self) -> str:
        return _dump(self.model_dump(mode="json", exclude_none=True))

    def write(self, directory: Path) -> Path:
        """Saves it. A failure goes beside the last pass, whose fingerprints still bind."""
        stem = file_stem(self.version, self.environment)
        passed, failed = directory / f"{stem}.json", directory / f"{stem}-failed.json"
        if self.failures:
            write_atomic(failed, self.to_json() + "\n")
            return failed
        self.require_every_case()
        write_atomic(passed, self.to_json() + "\n")
        failed.unlink(missing_ok=True)
        return passed


class Hashed(Protocol):
    @property
    def source_hash(self) -> str: ...

    @property
    def code_hash(self) -> str | None: ...


def is_current(evidence: Hashed, source_hash: str, code_hash: str | None) -> bool:
    """Tells if evidence is of this code; in format 1, with no code hash, of this exact text."""
    if evidence.code_hash and code_hash:
        return evidence.code_hash == code_hash
    return evidence.source_hash == source_hash


def read_record(path: Path, content: bytes | None = None) -> Record:
    return documents.read(path, Record, format=FORMAT, content=content)


def file_stem(version: int, environment: Environment) -> str:
    """Runs share a name if they have the same version, device, torch release and CUDA major."""
    device = environment.device
    if device == "cpu":
        device = f"cpu-{environment.instruction_set}"
    release = "{}.{}".format(*Version(environment.torch).release)
    if environment.device != "cpu" and environment.cuda:
        release += f"-cu{Version(environment.cuda).major}"
    return f"v{version}-{re.sub(r'[^a-z0-9_]+', '-', device.lower())}-torch{release}"


def _dump(value: object, indent: str = "") -> str:
    """Writes JSON with each innermost object or list on one line, to read as a table."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict) for item in value.values()):
        lines = [f"{inner}{json.dumps(key)}: {_dump(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "[\n" + ",\n".join(inner + _dump(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
