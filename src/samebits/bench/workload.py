"""What a package's evidence/bench.py declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..spec import Case, Implementation
from .results import Ceiling


@dataclass(frozen=True)
class Workload:
    """One call to time.

    Attributes:
        function: The name of a function in the spec.
        eager: The stock PyTorch code. It is timed as it is and under torch.compile.
        backward: Time `torch.autograd.grad` instead of the call.
        bytes_moved: The fewest that any implementation must read and write.
        ceiling: The kind of traffic that those bytes are.
        shape: Sizes to keep beside the result.
        headline: The demo runs it and the chart shows it.
    """

    function: str
    case: Case
    eager: Implementation
    backward: bool
    bytes_moved: int
    ceiling: Ceiling
    shape: Mapping[str, int] = field(default_factory=dict)
    headline: bool = False


@dataclass(frozen=True)
class Benchmark:
    cuda: Sequence[Workload]
    cpu: Sequence[Workload]
