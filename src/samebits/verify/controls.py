"""Controls: other implementations that the same comparisons must tell from the op."""

from collections.abc import Callable

from ..spec import Control, Implementation, Rebuild
from .compare import accuracy, compare, difference
from .measure import exact_values, exceeds
from .outcome import Failure, Skip
from .subject import Subject

Rebuilder = Callable[[Subject, Rebuild], Implementation]


def check_control(subject: Subject, control: Control, rebuild: Rebuilder | None) -> str:
    """Returns how the control broke its claim."""
    case, name = subject.function.case(control.case), control.tensor
    if case not in subject.cases or name not in subject.claimed(case, control.breaks):
        raise Skip(f"case {case.name} is not held to that claim in this run")
    implementation = control.implementation
    if isinstance(implementation, Rebuild):
        if subject.quick or subject.device.type != "cuda" or rebuild is None:
            raise Skip("only a complete run on a GPU builds a control")
        implementation = rebuild(subject, implementation)
    inputs = subject.inputs(case)
    results = subject.run(inputs, implementation)

    if control.breaks == "bounded":
        exact = exact_values(subject, case, inputs, results)[name]
        broken = exceeds(accuracy(results[name], exact), subject.bound(case, name), case)
    else:
        # A portable result is held to the op's own, which `run` takes None for.
        standards = {"bitwise": subject.function.reference, "repeatable": implementation}
        standard = standards.get(control.breaks)
        comparison = compare(results[name], subject.run(inputs, standard)[name])
        broken = None if comparison.equal else difference(comparison)
    if broken is None:
        raise Failure(
            f"its {name} passes as {control.breaks}, so case {case.name} proves too little"
        )
    return f"its {name} is not {control.breaks} in case {case.name}: {broken}"
