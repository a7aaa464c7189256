"""The process in which `verify --against` runs one implementation through the op's checks."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..build.importer import open_kernel
from ..formats.record import CASE_CHECK, CaseResult, Rival, RivalStatus, Verdict
from ..packages.package import Package
from ..spec import Claim, Function, Inputs
from ..support.files import write_atomic
from ..support.torch_private import lift_recompile_limit, tree_map_only
from . import faults
from .claims import ClaimCheck
from .compare import fingerprint
from .environment import describe_environment, torch_device
from .outcome import RAISED, Failure, during, judge, summary
from .rivals import ENDED, Request
from .run import implementation_of
from .settings import check_settings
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
        kernel = open_kernel(package, request.device, request.builds)[1]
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
            with check_settings():
                self._examine(package, subject)
        except Failure as failure:
            return self._save("crashed", str(failure))
        self._save(*self._conclusion(function))

    def _examine(self, package: Package, subject: Subject) -> None:
        self._step("in its first call")
        subject = self._without_a_missing_backward(self._on_copies_if_in_place(subject))
        claims = ClaimCheck(subject, describe_environment(package.spec, self._request.device), ())
        self._cases = claims.cases
        for case in subject.cases:
            self._step(f"in case {case.name}")
            claims.run(case)
            self._claims = claims.verdicts()
            self._require_device(f"case {case.name}")
        ran = {case.name for case in self._cases}
        if not any(probe.name in ran for probe in subject.probes):
            return

        # The fault checks hold it to what it has shown, so that one flaw is reported once.
        broken = {verdict.check for verdict in _with_status(self._claims, "failed")}
        held = _only(subject.function, lambda kind, name: f"{kind}: {name}" not in broken)
        if not held:
            return
        skipped = {name for name, v in claims.case_verdicts.items() if v.status == "skipped"}
        cases = [case for case in subject.function.cases if case.name not in skipped]
        subject = replace(subject, function=replace(subject.function, claims=held, cases=cases))
        claims.subject = subject

        self._step("under torch.compile")
        self._faults.append(faults.before_any_call(subject))
        self._step("in the first fault check")
        for verdict in faults.after_cases(subject, claims):
            if verdict.check not in [earlier.check for earlier in self._faults]:
                self._faults.append(verdict)
            self._require_device(verdict.check)
            self._step(f"in the check after {verdict.check!r}")

    def _on_copies_if_in_place(self, subject: Subject) -> Subject:
        """Gives copies to one that works in place, or each run would spoil the next's inputs."""
        inputs, implementation = _forward_probe(subject), subject.implementation
        before = fingerprint(inputs.arguments)
        _attempt(subject, "forward", inputs)
        if fingerprint(inputs.arguments) == before:
            return subject
        about = {"function": subject.function.name, "check": "purity: inputs unchanged"}
        self._faults.append(Verdict(**about, status="failed", detail="it writes to its arguments"))

        def on_copies(**arguments: Any) -> Any:
            return implementation(**tree_map_only(Tensor, Tensor.clone, arguments))

        return replace(subject, implementation=on_copies)

    def _without_a_missing_backward(self, subject: Subject) -> Subject:
        """Drops the gradients' claims if it has no backward, so its outputs are still judged."""
        function = subject.function
        if not function.differentiable:
            return subject

        forward = _attempt(subject, "forward", _forward_probe(subject))
        backward = _attempt(subject, "modes: backward", subject.inputs(subject.probes[0]))
        if forward.status != "passed" or backward.status == "passed":
            return subject
        self._faults.append(backward)
        claims = _only(function, lambda _, name: name in function.outputs)
        return replace(subject, function=replace(function, differentiable=[], claims=claims))

    def _conclusion(self, function: Function) -> tuple[RivalStatus, str]:
        failed = _with_status(self._claims, "failed")
        cases = [verdict for verdict in failed if verdict.check.startswith(CASE_CHECK)]
        broken = [verdict.check for verdict in failed if verdict not in cases]
        # Its bytes decide. Eager itself lacks some of the op's other properties.
        deciding = "bitwise" if any(c.kind == "bitwise" for c in function.claims) else "bounded"
        if unlike := [check for check in broken if check.startswith(deciding)]:
            return "different", f"it does not hold to {', '.join(unlike)}"
        if misshapen := [verdict for verdict in cases if RAISED not in verdict.detail]:
            return "different", f"{misshapen[0].check}: {misshapen[0].detail}"
        shown = [c for c in self._cases if any(t.vs_reference.numel for t in c.tensors.values())]
        if not shown:
            first = (cases or self._claims)[0]
            return "crashed", f"no case ran; {first.check}: {first.detail}"

        faults = _with_status(self._faults, "failed")
        skipped = _with_status([*self._claims, *self._faults], "skipped")
        parts = [f"{deciding} in {len(self._cases)} of the op's {len(function.cases)} cases"]
        parts += [f"it raised in {len(cases)}"] if cases else []
        parts += [f"{len(faults)} fault checks failed and {len(skipped)} checks were skipped"]
        parts += [f"unlike ours it is not {', '.join(broken)}"] if broken else []
        return "faulty" if cases or faults else "same", "; ".join(parts)

    def _require_device(self, what: str) -> None:
        """Fails on a CUDA error, after which every later call would fail too."""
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
    """Drops portability, which is to the op's own order of sums, and the op's own errors."""
    claims = _only(function, lambda kind, _: kind != "portable")
    return replace(function, claims=claims, controls=(), refusals=())


def _only(function: Function, keep: Callable[[str, str], bool]) -> list[Claim]:
    """Returns the claims of those tensors for which keep(kind, name) holds."""
    kept = ((c, [name for name in c.tensors if keep(c.kind, name)]) for c in function.claims)
    return [replace(claim, tensors=names) for claim, names in kept if names]


def _attempt(subject: Subject, name: str, inputs: Inputs) -> Verdict:
    def check() -> None:
        subject.run(inputs)

    return judge(subject.function.name, name, check)


def _forward_probe(subject: Subject) -> Inputs:
    return replace(subject.inputs(subject.probes[0]), grads={})


def _with_status(verdicts: list[Verdict], status: str) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status == status]


if __name__ == "__main__":
    # Past its limit dynamo would run a compiled implementation in eager, and we would judge that.
    lift_recompile_limit()
    Trial(Request.model_validate_json(sys.argv[1])).run()
