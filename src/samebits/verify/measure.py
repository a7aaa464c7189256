"""Runs one set of inputs through the op, its reference and the CPU, and holds it to its claims."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from ..formats.record import Accuracy, ClaimKind, Comparison, TensorResult
from ..spec import Bound, Case, Exact, Inputs
from .compare import accuracy, compare, difference, fingerprint, require_same
from .outcome import Failure, Skip, during
from .subject import Results, Subject, changed


def measure(
    subject: Subject, case: Case, inputs: Inputs, *, fingerprints: bool = False
) -> dict[str, TensorResult]:
    reference = subject.function.reference
    expected = subject.run(inputs, reference)
    # Where the op does not claim the reference's bytes, the record shows how the reference fares.
    inexact = [name for name in expected if name not in subject.claimed(case, "bitwise")]
    drift = _compare_all(subject.run(inputs, reference), expected, inexact) if inexact else {}

    ours = subject.run(inputs, subject.ours) if subject.ours else {}
    actual = subject.run(inputs)
    exact = exact_values(subject, case, inputs, actual)
    if not subject.ours:
        _require_placed_alike(actual, expected, subject.function.outputs)
    vs_ours = _compare_all(actual, ours, list(actual)) if ours else {}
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
            vs_samebits=vs_ours.get(name),
            accuracy=accuracy(tensor, exact[name]) if name in exact else None,
            reference_accuracy=accuracy(expected[name], exact[name]) if name in exact else None,
            reference_vs_rerun=drift.get(name),
        )
        for name, tensor in actual.items()
    }


def exact_values(subject: Subject, case: Case, inputs: Inputs, actual: Results) -> dict[str, Exact]:
    values: dict[str, Exact] = {}
    for claim in subject.claims(case, "bounded"):
        names = [name for name in claim.tensors if inputs.grads or name in subject.function.outputs]
        if names and claim.bound:
            given = {name: actual[name] for name in claim.bound.given}
            exact = claim.bound.exact(Inputs(inputs.arguments | given, inputs.grads))
            values |= {name: exact[name] for name in names}
    return values


def findings(
    subject: Subject, case: Case, results: dict[str, TensorResult]
) -> Iterator[tuple[ClaimKind, str, str | None]]:
    """Yields each claim and tensor that these results bear on, and what is wrong, if anything."""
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
                problem = exceeds(result.accuracy, claim.bound, case)
                yield claim.kind, name, problem or _behind_reference(result, claim.bound, case)


def require_claims(subject: Subject, case: Case, inputs: Inputs) -> None:
    for kind, name, problem in findings(subject, case, measure(subject, case, inputs)):
        if problem:
            raise Failure(f"{name} is not {kind}: {problem}")


def require_as_good(
    subject: Subject, case: Case, inputs: Inputs, actual: Results, plain: Results
) -> None:
    """Holds a varied run to the plain run's bytes, or where none are claimed, to its bound."""
    settled = [name for name in subject.settled(case) if name in actual]
    bounded = [n for n in subject.claimed(case, "bounded") if n in actual and n not in settled]
    if not settled and not bounded:
        raise Skip("nothing is claimed of these tensors")
    require_same(actual, plain, settled)
    exact = exact_values(subject, case, inputs, actual) if bounded else {}
    for name in bounded:
        if problem := exceeds(accuracy(actual[name], exact[name]), subject.bound(case, name), case):
            raise Failure(f"{name}: {problem}")


def exceeds(found: Accuracy, bound: Bound, case: Case) -> str | None:
    if found.outside_bound:
        return f"{found.outside_bound} elements are outside the bound, first at {found.first_index}"
    if bound.relative and (found.relative or 0) > bound.relative(case):
        return (
            f"its relative error is {found.relative:.3g}; expected at most {bound.relative(case)}"
        )
    least = bound.correctly_rounded.get(case.dtype, 0.0)
    if found.correctly_rounded < least:
        return f"{found.correctly_rounded:.3%} are correctly rounded; expected at least {least:.3%}"
    return None


def _behind_reference(result: TensorResult, bound: Bound, case: Case) -> str | None:
    most, ours, theirs = (
        bound.times_reference.get(case.dtype),
        result.accuracy,
        result.reference_accuracy,
    )
    if most and ours and theirs and (ours.rms or 0) > most * (theirs.rms or 0):
        return f"its RMS error is {ours.rms:.3g}, and the reference's {theirs.rms:.3g}"
    return None


def _require_placed_alike(actual: Results, expected: Results, names: Sequence[str]) -> None:
    for name in names:
        if actual[name].device != expected[name].device:
            raise Failure(f"{name} is on {actual[name].device}; expected {expected[name].device}")
        if expected[name].is_contiguous() and not actual[name].is_contiguous():
            raise Failure(f"{name} has strides {actual[name].stride()}; expected it contiguous")


def _differs(comparison: Comparison, how: str) -> str | None:
    return None if comparison.equal else f"{how}, {difference(comparison)}"


def _compare_all(actual: Results, expected: Results, names: list[str]) -> dict[str, Comparison]:
    comparisons = {}
    for name in names:
        with during(name):
            comparisons[name] = compare(actual[name], expected[name])
    return comparisons
