"""Records a run of any model, and finds where two runs first differ."""

import os
import warnings
from typing import Any

from ..errors import SamebitsError
from .comparison import Comparison, compare
from .difference import Difference
from .run import Run

__all__ = ["Comparison", "Difference", "Run", "compare", "diff", "trace"]


def trace(model: Any) -> Run:
    """In a `with` block, records the forward and backward of each module of a model or a pipeline.

    A pipeline's own result is recorded too. The run keeps digests, never values. Tracing changes no
    result, and turns off no fusion.
    """
    return Run(model)


def diff(
    first: Run | str | os.PathLike[str],
    second: Run | str | os.PathLike[str],
    samples: tuple[int, int] | None = None,
    *,
    calls: tuple[int, int] | None = None,
    forward_only: bool = False,
) -> Difference | None:
    """Returns the first difference between two runs, or None. Print it for an explanation.

    It warns of what only one run computes, such as a trainer's backward or a rollout's KV cache.

    Args:
        first, second: What `trace` gave, or a file that one was saved to.
        samples: (i, j) compares sample i of the first run's batch with sample j of the second's.
        calls: (m, n) compares call m of the model in the first run with call n in the second.
        forward_only: Compare no gradients.

    Raises:
        SamebitsError: A file cannot be read, or no difference was found but a value could not be
            read or a call has no twin.
    """
    comparison = compare(first, second, samples, calls, forward_only)
    if comparison.gaps:
        lines = ["the runs could be compared only in part.", comparison.agreement, *comparison.gaps]
        raise SamebitsError("\n".join(lines))
    for note in (*comparison.one_sided, *comparison.left_out):
        warnings.warn(note, stacklevel=2)
    return comparison.difference
