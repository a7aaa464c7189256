"""Whether two runs of the same sources gave the same bytes, judged from their hashes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .record import CaseResult, ClaimKind, Environment, Record


@dataclass(frozen=True)
class Match:
    """One tensor that a claim says both runs must agree on."""

    case: CaseResult
    tensor: str
    claim: ClaimKind
    problem: str | None


def match(cases: Iterable[CaseResult], environment: Environment, other: Record) -> Iterator[Match]:
    """Portable tensors agree everywhere, the others on one device, instruction set and torch."""
    claim: ClaimKind = (
        "repeatable" if _place(environment) == _place(other.environment) else "portable"
    )
    where = f"the record for {other.environment.device} with torch {other.environment.torch}"
    other_cases = {(case.function, case.name): case for case in other.cases}
    for case in cases:
        theirs = other_cases.get((case.function, case.name))
        if theirs is None or case.inputs_fingerprint is None:
            continue
        for name, tensor in case.tensors.items():
            their_tensor = theirs.tensors.get(name)
            if their_tensor is None or claim not in set(tensor.claims) & set(their_tensor.claims):
                continue
            problem = None
            if case.inputs_fingerprint != theirs.inputs_fingerprint:
                problem = f"the inputs differ from those in {where}"
            elif tensor.fingerprint != their_tensor.fingerprint:
                problem = f"the bytes differ from those in {where}"
            yield Match(case, name, claim, problem)


def _place(environment: Environment) -> tuple[str, str, str]:
    return environment.device, environment.instruction_set, environment.torch
