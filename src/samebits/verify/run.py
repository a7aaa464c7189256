"""The order of a verification, and the record that it ends in."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch

from ..build import Variant, build
from ..build.importer import import_variant
from ..build.toolchain import find_nvcc
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.record import CaseResult, Environment, Record, Reference, Verdict
from ..packages.registry import Op
from ..spec import Function, Implementation, Rebuild
from . import faults
from .calls import dispatched_to
from .claims import ClaimCheck
from .controls import Rebuilder, check_control
from .environment import describe_environment, torch_device
from .outcome import Skip, judge
from .settings import check_settings, fixed_threads
from .subject import Subject


@dataclass(frozen=True)
class Findings:
    claims: list[Verdict]
    faults: list[Verdict]
    controls: list[Verdict]
    cases: list[CaseResult]

    @property
    def any_failed(self) -> bool:
        return any(v.status == "failed" for v in (*self.claims, *self.faults, *self.controls))


def verify(op: Op, variant: Variant, module: object, device: Backend, *, quick: bool) -> Record:
    """Checks every claim and kind of fault. `quick` is the small cases, with no torch.compile."""
    environment = describe_environment(op.spec, device, module, variant)
    subjects = [
        Subject(function, implementation_of(module, function, variant), torch_device(device), quick)
        for function in op.spec.functions
        if variant.optional.keys() >= set(function.needs)
    ]
    # A model's bytes are also those of the library code around its layers.
    others = [
        r for r in op.verified_records() if not op.entry.model or r.environment == environment
    ]
    found = examine(subjects, environment, others, partial(_rebuilt, op))
    # After a failure the reference or the device may be broken, and the verdicts matter more.
    watch = not quick and not found.any_failed
    references, ours = {}, {}
    with check_settings() if watch else nullcontext():
        for subject in subjects:
            function = subject.function
            ran = dispatched_to(subject, function.reference) if watch else []
            references[function.name] = Reference(name=function.reference_name, dispatched_to=ran)
            ours[function.name] = dispatched_to(subject, subject.implementation) if watch else []
    return Record(
        op=op.name,
        version=op.version,
        source_hash=op.source_hash,
        code_hash=op.code_hash,
        date=datetime.datetime.now(datetime.UTC).date().isoformat(),
        quick=quick,
        build=variant.describe(),
        environment=environment,
        references=references,
        dispatched_to=ours,
        **vars(found),
    )


def examine(
    subjects: Sequence[Subject],
    environment: Environment,
    others: Sequence[Record] = (),
    rebuild: Rebuilder | None = None,
) -> Findings:
    found = Findings([], [], [], [])
    with _keeping(found), check_settings(), fixed_threads(environment.device):
        # Compilation comes first: an eager call could set up something that it silently needs.
        for subject in subjects:
            found.faults.append(faults.before_any_call(subject))
        for subject in subjects:
            claims = ClaimCheck(subject, environment, others)
            for case in subject.cases:
                claims.run(case)
            found.claims.extend(claims.verdicts())
            found.cases.extend(claims.cases)
            found.faults.extend(faults.after_cases(subject, claims))
            if subject.ours is None:  # Of someone else's implementation, every finding is wanted.
                found.faults[:] = faults.blame_once(claims, found.faults)
            for control in subject.function.controls:
                check = partial(check_control, subject, control, rebuild)
                found.controls.append(judge(subject.function.name, control.name, check))
    return found


@contextmanager
def _keeping(found: Findings) -> Iterator[None]:
    """Keeps the verdicts after a kernel's fault, when every CUDA call fails."""
    try:
        yield
    except torch.AcceleratorError:
        if not found.any_failed:
            raise


def implementation_of(
    module: object, function: Function, variant: Variant | None = None
) -> Implementation:
    """Returns the module's implementation. `variant` has the optional ops that it may need."""
    name = function.export or function.name
    implementation: Implementation | None = getattr(module, name, None)
    if implementation is None:
        raise SamebitsError(f"the spec names {name}, which the kernel does not export")
    if not function.through:
        return implementation
    if not function.needs:
        return function.through(implementation)
    optional = variant.optional if variant else {}
    if missing := [name for name in function.needs if name not in optional]:
        raise SamebitsError(f"{function.name} needs {missing[0]}, which was not loaded with it")
    modules = {name: import_variant(optional[name]) for name in function.needs}
    return function.through(implementation, modules)


def _rebuilt(op: Op, subject: Subject, rebuild: Rebuild) -> Implementation:
    try:
        find_nvcc(torch.version.cuda)
    except SamebitsError as error:
        raise Skip(str(error)) from None
    variant = build(op.package, "cuda", control_flags=rebuild.cuda_flags)
    return implementation_of(import_variant(variant), subject.function)
