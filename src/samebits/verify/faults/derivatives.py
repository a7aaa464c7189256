"""Every derivative is either right or refused; none is silently zero."""

import re
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ...spec import Case, Implementation, Inputs
from ..measure import require_as_good
from ..outcome import Failure, Skip, during, summary
from ..subject import Results, Subject, changed

Derivative = Callable[[Subject, Inputs, Results, Implementation], dict[str, Tensor | None]]

_REFUSAL = re.compile("once_differentiable|no autograd formula|not implemented")  # torch's words.
_TOLERANCE = 0.05  # These derivatives carry no claim. This only tells a right one from a lost one.


def _missing_gradients(subject: Subject) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        for name, grad in inputs.grads.items():
            zeros = changed(inputs, torch.zeros_like, set(inputs.grads) - {name})
            with during(f"with only the gradient of {name}"):
                alone = subject.run(Inputs(inputs.arguments, {name: grad}))
                expected = subject.run(zeros)
                # An argument that gets None has +0 here, where products with zeros have both signs.
                expected |= {k: v for k, v in alone.items() if not (v.any() or expected[k].any())}
                require_as_good(subject, case, zeros, alone, expected)

    if len(subject.function.outputs) < 2 or not subject.function.differentiable:
        raise Skip("the function does not take several gradients")
    subject.on_each_probe(check)


def _forward_mode(
    subject: Subject, inputs: Inputs, directions: Results, implementation: Implementation
) -> dict[str, Tensor | None]:
    with forward_ad.dual_level():
        duals = {k: forward_ad.make_dual(inputs.arguments[k], v) for k, v in directions.items()}
        outputs = subject.call(inputs.arguments | duals, implementation)
        return {name: forward_ad.unpack_dual(output).tangent for name, output in outputs.items()}


def _second_order(
    subject: Subject, inputs: Inputs, directions: Results, implementation: Implementation
) -> dict[str, Tensor | None]:
    arguments = subject.with_leaves(inputs.arguments)
    grads = {name: grad.detach().requires_grad_() for name, grad in inputs.grads.items()}
    outputs = subject.call(arguments, implementation)
    first = subject.gradients(arguments, outputs, grads, create_graph=True)
    leaves = grads | {name: arguments[name] for name in directions}
    # The leaves keep the sum attached, as other terms of a loss would. Without them a gradient that
    # has lost its graph would raise by luck.
    terms = [(first[f"{name}.grad"] * direction).sum() for name, direction in directions.items()]
    torch.stack([*terms, *(leaf.sum() * 0 for leaf in leaves.values())]).sum().backward()
    return {name: leaf.grad for name, leaf in leaves.items()}


def _right_or_refused(subject: Subject, derivative: Derivative) -> str:
    if not subject.function.differentiable:
        raise Skip("the function has no gradient")
    case = subject.probes[0]
    inputs, other = subject.inputs(case), subject.inputs(case, seed=1)
    directions = {name: other.arguments[name] for name in subject.function.differentiable}
    try:
        actual = derivative(subject, inputs, directions, subject.implementation)
    except RuntimeError as error:
        if not isinstance(error, NotImplementedError) and not _REFUSAL.search(str(error)):
            raise
        return f"refused: {summary(error)}"
    for name, expected in derivative(
        subject, inputs, directions, subject.function.reference
    ).items():
        if expected is not None:
            found = actual[name]
            distance = expected.double() - (0 if found is None else found.double())
            if not distance.norm() <= _TOLERANCE * expected.double().norm():
                raise Failure(f"case {case.name}: for {name} it is neither right nor refused")
    return "agrees with the reference"


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    "missing gradients": _missing_gradients,
    "forward-mode derivative": partial(_right_or_refused, derivative=_forward_mode),
    "second derivative": partial(_right_or_refused, derivative=_second_order),
}
