"""The process in which `verify --against` runs one implementation through the op's checks."""

import sys
from dataclasses import replace

import torch

from ..build import Variant
from ..files import write_atomic
from ..load import import_variant
from ..package import Package
from ..record import CASE_CHECK, CaseResult, Rival, RivalStatus, Verdict
from ..spec import Function
from . import faults
from .claims import ClaimCheck
from .environment import describe_environment, torch_device
from .outcome import Failure, during, judge, summary
from .rivals import ENDED, Request
from .run import implementation_of, plain_modes
from .stand_in import import_source, replaced_function, stand_in
from .subject import Subject


class Trial:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._function: str | None = None
        self._claims: list[Verdict] = []
        self._faults: list[Verdict] = []
        self._cases: list[CaseResult] = []

    def run(self) -> None:
        request, package = self._request, Package(self._request.package)
        kernel = import_variant(package, Variant.open(request.variant))
        self._save("crashed", f"the process {ENDED} during the import")
        try:
            foreign = import_source(request.source)
        except (Exception, SystemExit) as error:
            return self._save("not imported", summary(error))

        function = replaced_function(package.spec, request.source, foreign, kernel)
        self._function = function.name
        subject = Subject(
            _what_others_owe(function),
            stand_in(function, foreign),
            torch_device(request.device),
            request.quick,
            ours=implementation_of(kernel, function),
        )
        try:
            with plain_modes(request.device):
                self._examine(package, subject)
        except Failure as failure:
            return self._save("crashed", str(failure))
        self._save(*self._conclusion())

    def _examine(self, package: Package, subject: Subject) -> None:
        self._step("in its first call")
        subject = self._without_a_missing_backward(subject)
        claims = ClaimCheck(subject, describe_environment(package, self._request.device), ())
        self._cases = claims.cases
        for case in subject.cases:
            self._step(f"in case {case.name}")
            claims.run(case)
            self._claims = claims.verdicts()
            self._require_device(f"case {case.name}")
        if not self._cases:
            raise Failure(f"no case ran; {self._claims[0].check}: {self._claims[0].detail}")

        self._step("under torch.compile")
        self._faults.append(faults.before_any_call(subject))
        self._step("in the first fault check")
        for verdict in faults.after_cases(subject, claims):
            self._faults.append(verdict)
            self._require_device(verdict.check)
            self._step(f"in the check after {verdict.check!r}")

    def _without_a_missing_backward(self, subject: Subject) -> Subject:
        """An inference kernel still gets a verdict on its outputs."""
        function = subject.function
        if not function.differentiable:
            return subject

        def runs(backward: bool) -> None:
            inputs = subject.inputs(subject.probes[0])
            subject.run(inputs if backward else replace(inputs, grads={}))

        forward = judge(function.name, "forward", lambda: runs(False))
        backward = judge(function.name, "modes: backward", lambda: runs(True))
        if forward.status == "failed" or backward.status == "passed":
            return subject
        self._faults.append(backward)
        claims = [
            replace(claim, tensors=outputs)
            for claim in function.claims
            if (outputs := [name for name in claim.tensors if name in function.outputs])
        ]
        return replace(subject, function=replace(function, differentiable=[], claims=claims))

    def _conclusion(self) -> tuple[RivalStatus, str]:
        failed = [verdict for verdict in self._claims if verdict.status == "failed"]
        broken = [verdict.check for verdict in failed if not verdict.check.startswith(CASE_CHECK)]
        if broken:
            return "different", f"it does not hold to {', '.join(broken)}"
        held = f"the op's claims hold for it in {len(self._cases)} cases"
        faults = sum(verdict.status == "failed" for verdict in self._faults)
        if failed or faults:
            return "faulty", f"{held}, but {len(failed)} more cases and {faults} fault checks fail"
        return "same", f"{held}, and no fault check fails"

    def _require_device(self, what: str) -> None:
        """After a CUDA error every later call fails, which would say nothing more."""
        if self._request.device == "cuda":
            with during(what):
                torch.cuda.synchronize()

    def _step(self, where: str) -> None:
        self._save("crashed", f"the process {ENDED} {where}")

    def _save(self, status: RivalStatus, detail: str) -> None:
        rival = Rival(
            source=str(self._request.source),
            function=self._function,
            status=status,
            detail=detail,
            claims=self._claims,
            faults=self._faults,
            cases=self._cases,
        )
        write_atomic(self._request.report, rival.model_dump_json())


def _what_others_owe(function: Function) -> Function:
    """Portability is to an order of sums that the op defines, and its errors are its own."""
    claims = [claim for claim in function.claims if claim.kind != "portable"]
    return replace(function, claims=claims, controls=(), refusals=())


if __name__ == "__main__":
    Trial(Request.model_validate_json(sys.argv[1])).run()
