"""A trace: the digests of what went into and came out of each module in a run."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

import pydantic
from pydantic import FailFast, NonNegativeInt, StringConstraints

from ..errors import SamebitsError
from ..support.files import write_atomic
from . import documents

FORMAT = 2
SIZE_LIMIT = 32 * 2**20
DIGITS = 16  # Of one digest.
MAX_ROWS = 256  # A longer first axis has one digest in all: it is hardly a batch.
PIPELINE = "<pipeline>"  # In place of a module's name. Such a call stands where it returned.
TRAINABLE = "trainable"  # The dtype of a weight that could not be read, and takes a gradient.
EMPTY = "the run is empty, since no module was called inside its block"
_LIMIT_TEXT = f"the limit of {SIZE_LIMIT // 2**20} MiB, unpacked"

T = TypeVar("T")
Items = Annotated[tuple[T, ...], FailFast()]
Index = NonNegativeInt
GradientKind = Literal["output", "weight", "input", "passed"]


class Value(NamedTuple):
    """A tensor or an array, or a Python value, whose `dtype` is then its type.

    `digests` has one for the whole, or one for each index of the first axis. It is None for a
    value that could not be read.
    """

    dtype: str
    shape: Items[NonNegativeInt]
    digests: Annotated[str, StringConstraints(pattern=f"^([0-9a-f]{{{DIGITS}}})*$")] | None


class Call(NamedTuple):
    """A call of a module. Each number is an index into one of the trace's tables."""

    module: str
    parent: Index | None
    settings: Index
    weights: Index
    inputs: dict[str, Index]
    outputs: dict[str, Index]


class Gradient(NamedTuple):
    """One that reached a call's `output`, `weight` or `input`, or that its own code `passed` back.

    Only an outermost call has those of its inputs. An output's gradient is the sum of what its
    `sources`, which are calls, passed back.
    """

    call: Index
    kind: GradientKind
    name: str
    value: Index
    sources: Items[Index]


class Trace(documents.Schema):
    """Calls are in the order in which they began, and gradients in that of their arrival.

    `drifted` has the calls that checkpointing recomputed with other bytes.
    """

    format: documents.Number = FORMAT
    environment: dict[str, str]
    settings: Items[dict[str, str]]
    values: Items[Value]
    weights: Items[dict[str, Index]]
    calls: Items[Call]
    gradients: Items[Gradient]
    drifted: Items[Index]

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        named = (table for call in self.calls for table in (call.inputs, call.outputs))
        values = [index for table in (*named, *self.weights) for index in table.values()]
        calls = [index for each in self.gradients for index in (each.call, *each.sources)]
        uses = {
            "settings": [call.settings for call in self.calls],
            "weights": [call.weights for call in self.calls],
            "values": [*values, *(gradient.value for gradient in self.gradients)],
            "calls": [*calls, *self.drifted],
        }
        for table, indices in uses.items():
            if max(indices, default=-1) >= len(getattr(self, table)):
                raise ValueError(f"it refers to item {max(indices)} of {table}, which is missing")
        if any(c.parent is not None and c.parent >= i for i, c in enumerate(self.calls)):
            raise ValueError("a call comes before its parent")
        return self


def weight_name(module: str, key: str) -> str:
    """Returns the weight's full name, which stays the same when peft wraps its layer."""
    return f"{module}.{key}".replace(".base_layer.", ".").removeprefix(".")


def read_trace(path: Path) -> Trace:
    try:
        with gzip.open(path) as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise SamebitsError(f"{path}: it is larger than {_LIMIT_TEXT}")
        data = json.loads(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise SamebitsError(f"{path}: it is damaged, or is no trace ({error})") from None
    except OSError as error:
        raise SamebitsError(f"{path}: {error.strerror}") from None
    return documents.validate(data, path, Trace, format=FORMAT)


def write_trace(path: Path, trace: Trace) -> None:
    if not trace.calls:
        raise SamebitsError(f"{path}: {EMPTY}")
    content = trace.model_dump_json().encode()
    if len(content) > SIZE_LIMIT:
        raise SamebitsError(
            f"{path}: a trace of {len(trace.calls):,} calls is larger than {_LIMIT_TEXT}; "
            "trace fewer steps, or pass the run itself to samebits.diff"
        )
    try:
        write_atomic(path, gzip.compress(content, mtime=0))
    except OSError as error:
        raise SamebitsError(f"{path}: {error.strerror}") from None
