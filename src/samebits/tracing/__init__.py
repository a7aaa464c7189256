"""Records a run of any model, and finds where two runs first differ."""

import os
import warnings
from typing import Any

from .comparison import Comparison, compare
from .difference import Difference
from .run import Run

__all__ = ["Comparison", "Difference", "Run", "compare", "diff", "trace"]


def trace(model: Any) -> Run:
    """In a `with` block, records the forward and backward of each module of a model or a pipeline.

    It keeps digests of the tensors, never their values. It changes no result, and turns off no
    fusion.
    """
    return Run(model)


def diff(
    first: Run | str | os.PathLike[str],
    second: Run | str | os.PathLike[str],
    samples: tuple[int, int] | None = None,
    *,
    calls: tuple[int, int] | None = None,
) -> Difference | None:
    """Returns the first difference between two runs, or None. Print it for an explanation.

    Where it finds none, it warns of anything that it could not compare.

    Args:
        first, second: What `trace` gave, or a file that one was saved to.
        samples: (i, j) compares sample i of the first run's batch with sample j of the second's.
        calls: (m, n) compares call m of the model in the first run with call n in the second.

    Raises:
        SamebitsError: A file cannot be read, or the runs have nothing that can be compared.
    """
    comparison = compare(first, second, samples, calls)
    for gap in comparison.gaps:
        warnings.warn(gap, stacklevel=2)
    return comparison.difference
