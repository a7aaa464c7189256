"""Whether a loaded kernel may be handed to its user: by a record, or by a cached quick check."""

from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from ..build import Variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import Environment, Record, read_record
from ..packages.registry import Op
from ..support.cache import cache_dir
from ..support.console import progress
from ..support.files import content_hash, write_atomic
from ..verify.environment import describe_environment
from ..verify.run import verify


def confirm(op: Op, variant: Variant, module: ModuleType, device: Backend) -> None:
    environment = describe_environment(op.spec, device)

    # A complete run finds faults that the quick check would miss. Only a complete run of this very
    # build outweighs the failure of another.
    here = [record for record in op.records if record.environment.place == environment.place]
    own = [record for record in here if record.build.digest == variant.digest]
    for record in [r for r in own if r.status(op.source_hash) != "stale"] or here:
        if record.status(op.source_hash) == "failed":
            raise _refusal(op, record)

    def proves(record: Record) -> bool:
        same_run = record.build.digest == variant.digest and record.environment == environment
        return same_run and record.status(op.source_hash) == "verified"

    cached = _cache_path(op, variant, environment)
    if any(map(proves, [*op.records, *_read_cached(cached)])):
        return
    progress(f"Checking {op.name} on {environment.device}")
    # A caller that is being checkpointed must not collect the tensors that the check saves.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
        record = verify(op, variant, module, device, quick=True)
    if not proves(record):
        raise _refusal(op, record)
    try:
        write_atomic(cached, record.to_json())
    except OSError as error:
        progress(f"The check passed, but it will run again next time: {error}")


def _refusal(op: Op, record: Record) -> VerificationError:
    cause = record.failures[0] if record.failures else "no claim could be checked"
    return VerificationError(
        f"{op.name} does not hold on {record.environment.device}: {cause}\n"
        f"`samebits verify {op.name}` shows every check; verify=False loads it regardless"
    )


def _cache_path(op: Op, variant: Variant, environment: Environment) -> Path:
    """The verifier's own code is part of the key, so that a stricter one checks again."""
    verifier = [
        path.read_text() for path in sorted(Path(__file__).parents[1].glob("verify/**/*.py"))
    ]
    key = content_hash([op.source_hash, variant.digest, environment.model_dump(), verifier])
    return cache_dir() / "checks" / f"{key}.json"


def _read_cached(path: Path) -> list[Record]:
    try:
        return [read_record(path)]
    except SamebitsError:  # Missing or damaged: the check runs again.
        return []
