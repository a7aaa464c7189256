"""Compares two runs, and keeps count of what could not be compared."""

import operator
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ..errors import SamebitsError
from ..formats.trace import EMPTY, PIPELINE, read_trace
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
    """What comparing two runs has found. The lists are empty if there is a difference.

    Attributes:
        outputs: How many were found equal, as `gradients` is of those.
        gaps: The calls that have no twin, and the values that could not be read.
        one_sided: What only one run computes in those calls, such as a backward or a KV cache.
        left_out: What is no part of the chosen samples or calls.
    """

    difference: Difference | None
    outputs: int
    gradients: int
    gaps: list[str] = field(default_factory=list)
    one_sided: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def agreement(self) -> str:
        return f"No difference in {self.outputs:,} outputs and {self.gradients:,} gradients."


def compare(
    first: Source, second: Source, samples: Pair | None, calls: Pair | None, forward_only: bool
) -> Comparison:
    samples, chosen = _pair("samples", samples), _pair("calls", calls) or (None, None)
    pairing = Pairing(*map(_side, (first, second), ("the first run", "the second run"), chosen))
    if not pairing.twins:
        raise SamebitsError(
            "the runs have no module in common. Trace the same model in both, and not a pipeline "
            "in one. Call it the same way: model.forward(x) is not seen, where model(x) is"
        )
    judge = Samples(pairing, samples) if samples else Whole()
    backward, apart = search.Backward(pairing, judge), list(_unpaired_modules(pairing))
    same: Counter[bool] = Counter()  # By whether it is of the forward.
    unknown = []
    for finding in chain(search.forward(pairing, judge), () if forward_only else backward):
        if finding.differs:
            difference = explain(Place(pairing, judge, finding.call), finding, apart)
            return Comparison(difference, same[True], same[False])
        if finding.differs is None:
            unknown.append(finding)
        else:
            same[finding.kind == "output"] += 1
    if not same:
        raise SamebitsError("no output could be compared: the runs' tensors could not be read")
    lone = [each for each in unknown if each.is_lone]
    of_batch = [each for each in unknown if each.is_of_batch]
    unread = [each for each in unknown if not (each.is_lone or each.is_of_batch)]
    gaps = [*_unpaired_steps(pairing), *_unrecorded_results(pairing)]
    gaps += _not_compared(pairing, unread, "could not be read, or divided among the samples")
    one_sided = apart + _not_compared(pairing, lone, "is in one run only")
    left_out = _not_compared(pairing, of_batch, "is one number for the whole batch")
    found = Comparison(None, same[True], same[False], gaps, one_sided, left_out)
    if len(backward.sides) == 1 and not forward_only:
        found.one_sided.append(
            f"Only {backward.sides[0].title} has a backward, so no gradient was compared. If that "
            "is as meant, pass forward_only=True, or --forward-only."
        )
    elif backward.sides and not (forward_only or backward.with_weights):
        found.left_out.append(
            "The weights' gradients were not compared: they are sums over other samples or calls."
        )
    return found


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
    """Says if a run has most of its modules alone. A patch or an adapter accounts for a few."""
    if any(row.get("compiled") == "on" for side in pairing.sides for row in side.trace.settings):
        return  # A compiled module counts as one, and its output is compared.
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
        roots = side.model_calls.intersection(side.by_key.values())
        if alone := len(roots - shared):
            yield (
                f"There are {len(roots)} calls of the model in {side.title}, and {alone} of them "
                "had none to be compared with. To pick one of each, pass calls=, or --calls."
            )


def _unrecorded_results(pairing: Pairing) -> Iterator[str]:
    for side, shared in _shared(pairing):
        calls = side.trace.calls
        if any(calls[i].module == PIPELINE and i not in shared for i in side.by_key.values()):
            yield f"A result of the pipeline is only in {side.title}, so it was not compared."
        elif side.trace.format == 1 and side.chosen is None and all(c.module for c in calls):
            yield f"{side.title} has format 1, which holds no pipeline's result. Trace it again."


def _not_compared(pairing: Pairing, findings: list[search.Finding], why: str) -> list[str]:
    if not findings:
        return []
    first, more = findings[0], len(findings) - 1
    what = first.name if first.kind == "output" else f"the gradient of {first.name}"
    return [
        f"Not compared: {what} in {title_of(pairing.first.trace.calls[first.call].module)}"
        f"{f', and {more:,} more' if more else ''}. Such a value {why}."
    ]
