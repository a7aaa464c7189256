"""`verify --against`: a verdict on someone else's implementation, from a process of its own.

The process saves its findings after every step, so a segmentation fault or a device-side assert
loses neither them nor the verdicts on other implementations.
"""

import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

from ..errors import SamebitsError
from ..formats import documents
from ..formats.documents import Schema
from ..formats.manifest import Backend
from ..formats.record import Rival
from ..packages.package import Package
from ..spec import Spec
from ..support.console import progress

ENDED = "<ended>"  # Left in a report that a crash may cut short, for the reader to fill in.
PATIENCE = 600  # Seconds that one case or check may take.
_STANDARD_ERROR = 2


class Source(Schema):
    """`module` is a name to import or a .py file. `stands_for` is one of the op's functions."""

    module: str
    attribute: str
    stands_for: str | None

    @classmethod
    def parse(cls, text: str, spec: Spec) -> Self:
        found = re.fullmatch(r"(?:(\w+)=)?(.+):([\w.]+)", text)
        if not found:
            raise SamebitsError(f"--against is {text!r}; expected [OURS=]MODULE:FUNCTION")
        stands_for = spec.function(found[1]).name if found[1] else None
        return cls(module=found[2], attribute=found[3], stands_for=stands_for)

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"


class Request(Schema):
    source: Source
    package: Path
    builds: Path | None
    device: Backend
    quick: bool
    report: Path


def judge(
    package: Package, builds: Path | None, source: Source, device: Backend, *, quick: bool
) -> Rival:
    progress(f"Running {source}")
    if device == "cuda":
        import torch

        torch.cuda.empty_cache()  # The other process needs the memory for the full cases.
    with tempfile.TemporaryDirectory() as folder:
        request = Request(
            source=source,
            package=package.root,
            builds=builds,
            device=device,
            quick=quick,
            report=Path(folder, "report.json"),
        )
        command = [sys.executable, "-m", f"{__package__}.rival_process", request.model_dump_json()]
        # What the implementation prints must not land among our results.
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=_STANDARD_ERROR) as process:
            ending = _wait(process, request.report)
        if not request.report.exists():
            raise SamebitsError(f"the process that was to run {source} {ending} before it began")
        rival = documents.read(request.report, Rival)
    return rival.model_copy(update={"detail": rival.detail.replace(ENDED, ending)})


def _wait(process: "subprocess.Popen[bytes]", report: Path) -> str:
    """Returns how the process ended. Each of its steps writes the report anew."""
    while (code := process.poll()) is None:
        time.sleep(0.1)
        if report.exists() and time.time() - report.stat().st_mtime > PATIENCE:
            process.kill()
            return f"was stopped after {PATIENCE} seconds"
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"
