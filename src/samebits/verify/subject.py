"""A function under test: its spec, an implementation and a device, and how to call it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..formats.record import ClaimKind
from ..spec import Arguments, Bound, Case, Claim, Draw, Function, Implementation, Inputs
from .outcome import Failure, Skip, during

Results = dict[str, Tensor]


@dataclass(frozen=True)
class Subject:
    """Where the implementation is someone else's, `ours` is the op's, to compare it with."""

    function: Function
    implementation: Implementation
    device: torch.device
    quick: bool
    ours: Implementation | None = None

    @property
    def cases(self) -> list[Case]:
        with_full = self.device.type == "cuda" and not self.quick
        return [case for case in self.function.cases if with_full or not case.full]

    @property
    def probes(self) -> list[Case]:
        return [case for case in self.function.cases if case.probe and not case.full]

    def claims(self, case: Case, kind: ClaimKind | None = None) -> list[Claim]:
        applying = (c for c in self.function.claims if c.applies(self.device.type, case))
        return [claim for claim in applying if kind in (None, claim.kind)]

    def claimed(self, case: Case, *kinds: ClaimKind) -> list[str]:
        """Returns the tensors that have one of these claims in this case."""
        named = {name for kind in kinds for c in self.claims(case, kind) for name in c.tensors}
        tensors = self.function.tensors if case.differentiable else self.function.outputs
        return [name for name in tensors if name in named]

    def bound(self, case: Case, name: str) -> Bound:
        return next(c.bound for c in self.claims(case) if c.bound and name in c.tensors)

    def settled(self, case: Case) -> list[str]:
        """Returns the tensors whose bytes are claimed to follow from the inputs' values alone."""
        return self.claimed(case, "bitwise", "repeatable", "portable", "batch-invariant")

    def inputs(self, case: Case, seed: int = 0) -> Inputs:
        """Makes new tensors each time, so that an op which damages them spoils no other check."""
        draw = Draw(f"{self.function.name}/{case.name}/{seed}", self.device, portable=not case.full)
        arguments = case.make(draw)
        if not (self.function.differentiable and case.differentiable):
            return Inputs(arguments, {})
        outputs = self.call(arguments, self.function.reference)
        grads = {name: draw.normal(*out.shape, dtype=out.dtype) for name, out in outputs.items()}
        return Inputs(arguments, grads)

    def probes_with_claims(self) -> list[Case]:
        if cases := [case for case in self.probes if self.claims(case)]:
            return cases
        raise Skip("nothing is claimed on this device")

    def on_each_probe(self, check: Callable[[Case, Inputs], None]) -> None:
        for case in self.probes_with_claims():
            with during(f"case {case.name}"):
                check(case, self.inputs(case))

    def call(self, arguments: Arguments, implementation: Implementation | None = None) -> Results:
        returned = (implementation or self.implementation)(**arguments)
        outputs = [returned] if isinstance(returned, Tensor) else list(returned)
        if len(outputs) != len(self.function.outputs):
            raise Failure(f"returned {len(outputs)} tensors; expected {len(self.function.outputs)}")
        return dict(zip(self.function.outputs, outputs, strict=True))

    def with_leaves(self, arguments: Arguments) -> Arguments:
        """Makes each differentiable argument a new leaf, with the same memory and strides."""
        names = [n for n in self.function.differentiable if arguments[n].is_floating_point()]
        return arguments | {name: arguments[name].detach().requires_grad_() for name in names}

    def run(self, inputs: Inputs, implementation: Implementation | None = None) -> Results:
        """Returns the outputs, and the gradients if any come in."""
        if not inputs.grads:
            return self.call(inputs.arguments, implementation)
        arguments = self.with_leaves(inputs.arguments)
        outputs = self.call(arguments, implementation)
        results = {name: output.detach() for name, output in outputs.items()}
        return results | self.gradients(arguments, outputs, inputs.grads)

    def gradients(
        self, arguments: Arguments, outputs: Results, grads: Results, *, create_graph: bool = False
    ) -> Results:
        names = self.function.differentiable
        gradients = torch.autograd.grad(
            [outputs[name] for name in grads],
            [arguments[name] for name in names],
            list(grads.values()),
            materialize_grads=True,
            create_graph=create_graph,
        )
        return {f"{name}.grad": grad for name, grad in zip(names, gradients, strict=True)}


def tensors_of(inputs: Inputs) -> Results:
    """Returns every tensor that goes in. An output's name stands for its incoming gradient."""
    return {k: v for k, v in (inputs.arguments | inputs.grads).items() if isinstance(v, Tensor)}


def changed(
    inputs: Inputs, change: Callable[[Tensor], Tensor], names: Collection[str] | None = None
) -> Inputs:
    """Returns the inputs with `change` applied to the named tensors, or to all."""
    chosen = {k: change(v) for k, v in tensors_of(inputs).items() if names is None or k in names}
    return replaced(inputs, chosen)


def replaced(inputs: Inputs, tensors: Results) -> Inputs:
    return Inputs(
        {name: tensors.get(name, value) for name, value in inputs.arguments.items()},
        {name: tensors.get(name, value) for name, value in inputs.grads.items()},
    )


def floating(inputs: Inputs) -> Iterator[str]:
    return (name for name, tensor in tensors_of(inputs).items() if tensor.is_floating_point())
