"""The kinds of fault that every op is checked for, whatever it computes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...formats.record import Verdict
from ..claims import ClaimCheck
from ..outcome import RAISED, judge
from ..subject import Subject
from . import batch, compiled, derivatives, layout, modes, purity, refusals, shapes, streams, values

Check = Callable[[Subject], str | None]

_KINDS: list[tuple[str, dict[str, Check]]] = [
    ("layout", layout.CHECKS),
    ("size", {"strides past 2^31": layout.far_strides}),
    ("values", values.CHECKS),
    ("purity", purity.CHECKS),
    ("batch", batch.CHECKS),
    ("modes", modes.CHECKS | derivatives.CHECKS | compiled.CHECKS),
    ("streams", streams.CHECKS),
]


def before_any_call(subject: Subject) -> Verdict:
    return _judge(subject, "modes: torch.compile", compiled.compiles)


def after_cases(subject: Subject, claims: ClaimCheck) -> Iterator[Verdict]:
    function = subject.function
    for edge, kind in shapes.KINDS.items():
        yield judge(function.name, f"{kind}: {edge}", partial(shapes.covered, claims, edge))
    for kind, checks in _KINDS:
        for name, check in checks.items():
            yield _judge(subject, f"{kind}: {name}", check)
    for refusal in function.refusals:
        check_refusal = partial(refusals.refuses, subject, refusal)
        yield judge(function.name, f"errors: {refusal.name}", check_refusal)


def blame_once(claims: ClaimCheck, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Marks as skipped each check that fails as the plain case does: it has found nothing new."""
    causes = [cause for case in claims.subject.probes for cause in claims.causes(case)]

    def repeats(verdict: Verdict) -> bool:
        ours = verdict.status == "failed" and verdict.function == claims.subject.function.name
        # Unwritten memory makes the plain case fail too, and only its own check names that cause.
        names_it = verdict.check.startswith("purity") and RAISED not in verdict.detail
        return (
            ours and not names_it and any(f" {cause}" in f" {verdict.detail}" for cause in causes)
        )

    update = {"status": "skipped", "detail": "it fails with ordinary inputs too; mend that first"}
    return [each.model_copy(update=update) if repeats(each) else each for each in verdicts]


def _judge(subject: Subject, name: str, check: Check) -> Verdict:
    function = subject.function
    if reason := function.exempt.get(name) or function.exempt.get(name.partition(":")[0]):
        return Verdict(function=function.name, check=name, status="skipped", detail=reason)
    return judge(function.name, name, partial(check, subject))
