"""Runs every case, and gives each claim on each tensor a verdict."""

from collections import defaultdict
from collections.abc import Sequence

from ..formats import fingerprints
from ..formats.record import CASE_CHECK, CaseResult, ClaimKind, Environment, Record, Verdict
from ..spec import Case
from .batches import ARRANGEMENTS, rearranged_problems
from .compare import fingerprint
from .measure import findings, measure
from .outcome import judge, needing_memory
from .subject import Subject

_TELLING = 40  # An error's first characters. Later ones often have a case's sizes.


class ClaimCheck:
    """`others` are current records, whose fingerprints this run must reproduce."""

    def __init__(
        self, subject: Subject, environment: Environment, others: Sequence[Record]
    ) -> None:
        self.subject = subject
        self.cases: list[CaseResult] = []
        self.case_verdicts: dict[str, Verdict] = {}
        self._environment, self._others = environment, others
        self._found: dict[tuple[ClaimKind, str], dict[str, str | None]] = defaultdict(dict)

    def run(self, case: Case) -> None:
        name = self.subject.function.name
        self.case_verdicts[case.name] = judge(name, CASE_CHECK + case.name, lambda: self._run(case))

    def problems(self, case: Case) -> list[str]:
        found = ((key, by_case.get(case.name)) for key, by_case in self._found.items())
        return [
            f"{name} is not {kind}: {problem}"
            for (kind, name), problem in found
            if problem and name in self.subject.claimed(case, kind)
        ]

    def causes(self, case: Case) -> list[str]:
        """Returns words that another check's failure has, if it fails for this case's reason."""
        verdict = self.case_verdicts.get(case.name)
        if verdict and verdict.status == "failed":
            return [verdict.detail[:_TELLING]]
        broken = [key for key, by_case in self._found.items() if by_case.get(case.name)]
        # Most checks compare a second run with the first, or with the bound.
        everywhere = [f"{name}: " for kind, name in broken if kind in ("repeatable", "bounded")]
        return [f"{name} is not {kind}" for kind, name in broken] + everywhere

    def verdicts(self) -> list[Verdict]:
        """Returns a verdict on each claim, and on each case that did not run."""
        subject = self.subject
        claimed = dict.fromkeys(
            (claim.kind, name)
            for claim in subject.function.claims
            if subject.device.type in claim.devices
            for name in claim.tensors
        )
        not_run = [verdict for verdict in self.case_verdicts.values() if verdict.status != "passed"]
        return not_run + [self._verdict(kind, name) for kind, name in claimed]

    def _run(self, case: Case) -> None:
        if case.full:
            with needing_memory():
                self._measure(case)
        else:
            self._measure(case)

    def _measure(self, case: Case) -> None:
        subject = self.subject
        inputs = subject.inputs(case)
        result = CaseResult(
            function=subject.function.name,
            name=case.name,
            full=case.full,
            inputs_fingerprint=None if case.full else fingerprint(inputs.arguments | inputs.grads),
            tensors=measure(subject, case, inputs, fingerprints=not case.full),
        )
        self.cases.append(result)
        for kind, name, problem in findings(subject, case, result.tensors):
            self._note(kind, name, case, problem)
        for name, problem in rearranged_problems(subject, case, inputs, list(ARRANGEMENTS)):
            self._note("batch-invariant", name, case, problem)
        for other in self._others:
            for match in fingerprints.match([result], self._environment, other):
                # Another CPU's record can refute portability, but only a GPU's can show it.
                if match.problem or other.environment.device != "cpu":
                    self._note(match.claim, match.tensor, case, match.problem)

    def _note(self, kind: ClaimKind, name: str, case: Case, problem: str | None) -> None:
        by_case = self._found[kind, name]
        by_case[case.name] = by_case.get(case.name) or problem

    def _verdict(self, kind: ClaimKind, name: str) -> Verdict:
        by_case = self._found.get((kind, name), {})
        broken = [f"case {case}: {problem}" for case, problem in by_case.items() if problem]
        about = {"function": self.subject.function.name, "check": f"{kind}: {name}"}
        if broken:
            more = f" (and {len(broken) - 1} more cases)" if len(broken) > 1 else ""
            return Verdict(**about, status="failed", detail=broken[0] + more)
        if by_case:
            return Verdict(**about, status="passed", detail=f"{len(by_case)} cases")
        no_peer = kind == "portable" and self.subject.device.type == "cpu"
        reason = "there is no current GPU record to compare with" if no_peer else "no case tests it"
        return Verdict(**about, status="skipped", detail=reason)
