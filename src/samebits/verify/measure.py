"""Runs one set of inputs through the op, its reference and the CPU, and holds it to its claims."""

from collections.abc import Iterator

from torch import Tensor

from ..record import Accuracy, ClaimKind, Comparison, TensorResult
from ..spec import Bound, Case, Exact, Inputs
from .compare import accuracy, compare, difference, fingerprint
from .outcome import Failure, during
from .subject import Results, Subject, changed


def measure(
    subject: Subject, case: Case, inputs: Inputs, *, fingerprints: bool = False
) -> dict[str, TensorResult]:
    reference = subject.function.reference
    exact = exact_values(subject, case, inputs)
    expected = subject.run(inputs, reference)
    # Where the op does not claim the reference's bytes, the record shows how the reference fares.
    inexact = [name for name in expected if name not in subject.claimed(case, "bitwise")]
    drift = _compare_all(subject.run(inputs, reference), expected, inexact) if inexact else {}

    actual = subject.run(inputs)
    vs_reference = _compare_all(actual, expected, list(actual))
    vs_rerun = _compare_all(subject.run(inputs), actual, list(actual))
    vs_cpu = {}
    portable = [name for name in subject.claimed(case, "portable") if name in actual]
    if portable and subject.device.type != "cpu":
        vs_cpu = _compare_all(subject.run(changed(inputs, Tensor.cpu)), actual, portable)

    return {
        name: TensorResult(
            claims=[claim.kind for claim in subject.claims(case) if name in claim.tensors],
            fingerprint=fingerprint({name: tensor}) if fingerprints else None,
            vs_reference=vs_reference[name],
            vs_rerun=vs_rerun[name],
            vs_cpu=vs_cpu.get(name),
            accuracy=accuracy(tensor, exact[name]) if name in exact else None,
            reference_accuracy=accuracy(expected[name], exact[name]) if name in exact else None,
            reference_vs_rerun=drift.get(name),
        )
        for name, tensor in actual.items()
    }


def exact_values(subject: Subject, case: Case, inputs: Inputs) -> dict[str, Exact]:
    values: dict[str, Exact] = {}
    for claim in subject.claims(case, "bounded"):
        names = [name for name in claim.tensors if inputs.grads or name in subject.function.outputs]
        if names and claim.bound:
            exact = claim.bound.exact(inputs)
            values |= {name: exact[name] for name in names}
    return values


def findings(
    subject: Subject, case: Case, results: dict[str, TensorResult]
) -> Iterator[tuple[ClaimKind, str, str | None]]:
    """Each claim and tensor that these results bear on, and what is wrong, if anything."""
    for claim in subject.claims(case):
        for name in (name for name in claim.tensors if name in results):
            result = results[name]
            if claim.kind == "bitwise":
                yield claim.kind, name, _differs(result.vs_reference, "against the reference")
            elif claim.kind == "repeatable":
                yield claim.kind, name, _differs(result.vs_rerun, "between two runs")
            elif claim.kind == "portable" and result.vs_cpu:
                yield claim.kind, name, _differs(result.vs_cpu, "against the CPU")
            elif claim.bound and result.accuracy:
                yield claim.kind, name, exceeds(result.accuracy, claim.bound, case)


def require_claims(subject: Subject, case: Case, inputs: Inputs) -> dict[str, TensorResult]:
    results = measure(subject, case, inputs)
    for kind, name, problem in findings(subject, case, results):
        if problem:
            raise Failure(f"{name} is not {kind}: {problem}")
    return results


def exceeds(found: Accuracy, bound: Bound, case: Case) -> str | None:
    if found.outside_bound:
        return f"{found.outside_bound} elements are outside the bound, first at {found.first_index}"
    least = bound.correctly_rounded.get(case.dtype, 0.0)
    if found.correctly_rounded < least:
        return f"{found.correctly_rounded:.3%} are correctly rounded; expected at least {least:.3%}"
    return None


def _differs(comparison: Comparison, how: str) -> str | None:
    return None if comparison.equal else f"{how}, {difference(comparison)}"


def _compare_all(actual: Results, expected: Results, names: list[str]) -> dict[str, Comparison]:
    comparisons = {}
    for name in names:
        with during(name):
            comparisons[name] = compare(actual[name], expected[name])
    return comparisons
