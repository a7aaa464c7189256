"""What a package's evidence/bench.py declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..formats.results import Ceiling, Clock
from ..spec import Case, Function, Implementation


@dataclass(frozen=True)
class Workload:
    """One call to time.

    Attributes:
        function: The name of a function in the spec, or in the benchmark.
        eager: The stock PyTorch code. It is timed as it is and under torch.compile.
        bytes_moved: The fewest that any implementation must read and write.
        ceiling: The kind of traffic that those bytes are. None if arithmetic sets the pace.
        gradients: If any, time `torch.autograd.grad` for these arguments instead of the call.
        clock: The one that matters: "wall" for a call so small that the host sets its pace.
        yardsticks: Other work on the same arguments, timed in turns with the op but not compared.
        tolerance: Relative and absolute, for the `corr.ok` of peers that do not have eager's bytes.
        compiled: False where torch.compile has nothing to fuse, and so is no peer. Or that peer,
            where users would not compile all of `eager` as one graph.
        repetitions: Of the device time.
        shape: Sizes to keep beside the result.
        headline: The demo runs it and the chart shows it.
    """

    function: str
    case: Case
    eager: Implementation
    bytes_moved: int
    ceiling: Ceiling | None
    gradients: Sequence[str] = ()
    clock: Clock = "device"
    yardsticks: Mapping[str, Implementation] = field(default_factory=dict)
    tolerance: float = 0.0
    compiled: bool | Implementation = True
    repetitions: int = 25
    shape: Mapping[str, int] = field(default_factory=dict)
    headline: bool = False


@dataclass(frozen=True)
class Benchmark:
    """`functions` are those that are too slow for the spec, and are checked only here."""

    cuda: Sequence[Workload]
    cpu: Sequence[Workload]
    functions: Sequence[Function] = ()
