"""Edges of shape. Only the spec can make such inputs, so these report on its cases."""

from ...spec import Edge
from ..claims import ClaimCheck
from ..outcome import Failure, Skip

KINDS: dict[Edge, str] = {
    "odd width": "layout",
    "empty": "layout",
    "past 2^31 elements": "size",
    "past 65,535 rows": "size",
}


def covered(claims: ClaimCheck, edge: Edge) -> str:
    cases = [case for case in claims.subject.function.cases if edge in case.edges]
    if not cases:
        raise Skip("the spec has no such case")
    passed, reason = [], "only a complete run on a GPU has the full cases"
    for case in cases:
        verdict = claims.case_verdicts.get(case.name)
        if verdict is None:
            continue
        if problems := [verdict.detail] if verdict.status == "failed" else claims.problems(case):
            raise Failure(f"case {case.name}: {problems[0]}")
        if verdict.status == "passed":
            passed.append(case.name)
        else:
            reason = verdict.detail
    if not passed:
        raise Skip(reason)
    return "cases " + ", ".join(passed)
