"""Compares two runs, and keeps count of what could not be compared."""

import operator
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..errors import SamebitsError
from ..formats.trace import EMPTY, read_trace
from . import search
from .difference import Difference
from .explain import explain
from .judge import Pair, Samples, Whole
from .pairing import Pairing, Side
from .place import Place, title_of
from .run import Run

Source = Run | str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    """`outputs` and `gradients` count those found equal.

    `gaps` say what was left out, if there is no difference.
    """

    difference: Difference | None
    outputs: int
    gradients: int
    gaps: list[str]


def compare(first: Source, second: Source, samples: Pair | None, calls: Pair | None) -> Comparison:
    samples, chosen = _pair("samples", samples), _pair("calls", calls) or (None, None)
    pairing = Pairing(*map(_side, (first, second), ("the first run", "the second run"), chosen))
    if not pairing.twins:
        raise SamebitsError(
            "the runs have no module in common. Trace the same model in both, and not a pipeline "
            "in one. Call it the same way: model.forward(x) is not seen, where model(x) is"
        )
    judge = Samples(pairing, samples) if samples else Whole()
    backward, gaps = search.Backward(pairing, judge), list(_unpaired_modules(pairing))
    same: Counter[bool] = Counter()  # By whether it is of the forward.
    unknown = []
    for finding in chain(search.forward(pairing, judge), backward):
        if finding.differs:
            difference = explain(Place(pairing, judge, finding.call), finding, gaps)
            return Comparison(difference, same[True], same[False], [])
        if finding.differs is None:
            unknown.append(finding)
        else:
            same[finding.kind == "output"] += 1
    if not same:
        raise SamebitsError("no output could be compared: the runs' tensors could not be read")
    gaps += [*_unpaired_steps(pairing), *_left_out(pairing, backward, unknown)]
    return Comparison(None, same[True], same[False], gaps)


def _pair(name: str, given: Pair | None) -> Pair | None:
    if given is None:
        return None
    with suppress(TypeError, ValueError):
        i, j = map(operator.index, given)
        if i >= 0 and j >= 0:
            return i, j
    raise SamebitsError(f"{name} is {given!r}; expected two numbers from 0 on, one for each run")


def _side(source: Source, title: str, chosen: int | None) -> Side:
    if isinstance(source, Run):
        side = Side(title, source.trace, chosen)
    elif isinstance(source, str | os.PathLike):
        side = Side(os.fspath(source), read_trace(Path(source)), chosen)
    else:
        raise SamebitsError(
            f"{title} has type {type(source).__name__}; expected a path, or what trace gave"
        )
    if not side.trace.calls:
        raise SamebitsError(f"{side.title}: {EMPTY}")
    if not side.by_key:
        count = 1 + max(side.numbers[root] for root in side.roots)
        raise SamebitsError(f"{side.title} has no call {chosen}; its last is {count - 1}")
    return side


def _shared(pairing: Pairing) -> Iterator[tuple[Side, set[int]]]:
    return zip(pairing.sides, (set(pairing.twins), set(pairing.twins.values())), strict=True)


def _unpaired_modules(pairing: Pairing) -> Iterator[str]:
    """A patch or an adapter accounts for a few."""
    for side, shared in _shared(pairing):
        alone = [i for i in side.by_key.values() if side.roots[i] in shared and i not in shared]
        if len(alone) > len(shared):
            yield (
                f"Most modules of {side.title} are not in the other run, such as "
                f"{title_of(side.trace.calls[alone[0]].module)}. If that is a wrapper of your own, "
                "trace the model inside it."
            )


def _unpaired_steps(pairing: Pairing) -> Iterator[str]:
    for side, shared in _shared(pairing):
        roots = {side.roots[index] for index in side.by_key.values()}
        if alone := len(roots - shared):
            yield (
                f"There are {len(roots)} calls of the model in {side.title}, and {alone} of them "
                "had none to be compared with."
            )


def _left_out(
    pairing: Pairing, backward: search.Backward, unknown: list[search.Finding]
) -> Iterator[str]:
    if len(backward.sides) == 1:
        yield f"Only {backward.sides[0].title} has a backward, so no gradient was compared."
    elif backward.sides and not backward.with_weights:
        yield "The weights' gradients were not compared: they are sums over other samples or calls."
    if unknown:
        first = unknown[0]
        what = first.name if first.kind == "output" else f"the gradient of {first.name}"
        yield (
            f"Not compared: {what} in {title_of(pairing.first.trace.calls[first.call].module)}"
            f"{f', and {len(unknown) - 1:,} more' * (len(unknown) > 1)}. Such a tensor is in one "
            "run only, could not be read, or is not of one sample."
        )
