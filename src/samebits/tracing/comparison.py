"""Compares two runs, and keeps count of what could not be compared."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..errors import SamebitsError
from ..formats.trace import read_trace
from . import search
from .difference import Difference
from .explain import explain
from .pairing import Pair, Pairing, Side
from .run import Run

Source = Run | str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    """`outputs` and `gradients` count those found equal. `gaps` say what was left out."""

    difference: Difference | None
    outputs: int
    gradients: int
    gaps: list[str]


def compare(first: Source, second: Source, samples: Pair | None, calls: Pair | None) -> Comparison:
    samples, chosen = _pair("samples", samples), _pair("calls", calls) or (None, None)
    sides = _side(first, "the first run", chosen[0]), _side(second, "the second run", chosen[1])
    pairing = Pairing(*sides, samples)
    if not pairing.twins:
        raise SamebitsError("the runs have no module in common; trace the same model in both")
    same: Counter[bool] = Counter()  # By whether it is of the forward.
    unknown = []
    for finding in chain(search.forward(pairing), search.backward(pairing)):
        if finding.differs:
            return Comparison(explain(pairing, finding), same[True], same[False], [])
        if finding.differs is None:
            unknown.append(sides[0].trace.calls[finding.call].module or "the model")
        else:
            same[finding.kind == "output"] += 1
    if not same:
        raise SamebitsError(
            "no output could be compared: the runs' tensors are unreadable, or have other shapes"
        )
    gaps = list(_unmatched(pairing))
    if unknown:
        gaps.append(f"{len(unknown):,} tensors could not be compared, the first in {unknown[0]}.")
    return Comparison(None, same[True], same[False], gaps)


def _pair(name: str, given: Pair | None) -> Pair | None:
    match given:
        case None:
            return None
        case [int(i), int(j)] if i >= 0 and j >= 0:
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
        raise SamebitsError(f"{side.title} is empty: no module was called while it was traced")
    if not side.by_key:
        count = 1 + max(side.numbers[root] for root in side.roots)
        raise SamebitsError(f"{side.title} has no call {chosen}; its last is {count - 1}")
    return side


def _unmatched(pairing: Pairing) -> Iterator[str]:
    matched = pairing.twins.keys(), set(pairing.twins.values())
    for side, shared in zip(pairing.sides, matched, strict=True):
        roots = {side.roots[index] for index in side.by_key.values()}
        if alone := len(roots - shared):
            yield (
                f"{side.title} has {len(roots)} calls of the model, and {alone} of them "
                "had none to be compared with."
            )
