"""Whether two runs of one version gave the same bytes, judged from their hashes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .record import CaseResult, ClaimKind, Environment, Record

_PROMISED_BY = {"repeatable": {"repeatable", "portable", "bitwise"}, "portable": {"portable"}}


@dataclass(frozen=True)
class Match:
    """One tensor that a claim says both runs must agree on."""

    case: CaseResult
    tensor: str
    claim: ClaimKind
    problem: str | None


def match(cases: Iterable[CaseResult], environment: Environment, other: Record) -> Iterator[Match]:
    """Pairs the fingerprints that must agree: portable ones anywhere, the rest in one place."""
    claim: ClaimKind = "repeatable" if environment.place == other.environment.place else "portable"
    where = f"the record for {other.environment.device} with torch {other.environment.torch}"
    other_cases = {(case.function, case.name): case for case in other.cases}
    for case in cases:
        theirs = other_cases.get((case.function, case.name))
        if not (theirs and case.inputs_fingerprint):
            continue
        if case.inputs_fingerprint != theirs.inputs_fingerprint:  # Other inputs prove nothing.
            continue
        for name, tensor in case.tensors.items():
            their_tensor = theirs.tensors.get(name)
            if their_tensor is None or not _PROMISED_BY[claim] & set(their_tensor.claims):
                continue
            same = tensor.fingerprint == their_tensor.fingerprint
            yield Match(
                case, name, claim, None if same else f"the bytes differ from those in {where}"
            )


def changes(ours: Record, theirs: Record) -> Iterator[str]:
    """Describes how a record departs from one of a release.

    A case that was dropped or altered counts too, since nothing would show its bytes.
    """
    for found in match(ours.cases, ours.environment, theirs):
        if found.problem:
            yield f"there {found.tensor} of case {found.case.name} has other bytes"
    # A spec may compute an input on the device, and a GPU then rounds it in its own way.
    alike = (ours.environment.device == "cpu") == (theirs.environment.device == "cpu")
    cases = {(case.function, case.name): case for case in ours.cases}
    for case in (case for case in theirs.cases if case.inputs_fingerprint):
        kept = cases.get((case.function, case.name))
        altered = kept and alike and kept.inputs_fingerprint != case.inputs_fingerprint
        if not kept or altered or not case.tensors.keys() <= kept.tensors.keys():
            yield f"case {case.name} of {case.function} is no longer the same in the spec"
