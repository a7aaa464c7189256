"""A row's bytes do not depend on the other rows, their number or its position."""

from collections.abc import Callable
from functools import partial

from ...spec import Case, Inputs
from ..batches import ARRANGEMENTS, rearranged_problems
from ..outcome import Failure, Skip
from ..subject import Subject


def _invariant(subject: Subject, arrangement: str) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        for name, problem in rearranged_problems(subject, case, inputs, [arrangement]):
            if problem:
                raise Failure(f"{name}: {problem}")

    if not any(subject.claimed(case, "batch-invariant") for case in subject.probes):
        raise Skip("nothing is claimed to be batch-invariant here")
    subject.on_each_probe(check)


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    name: partial(_invariant, arrangement=name) for name in ARRANGEMENTS
}
