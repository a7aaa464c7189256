"""The same bytes whatever autograd is doing, and the reference's bytes under autocast."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ...spec import Case, Inputs
from ..compare import fingerprint, require_same
from ..measure import require_as_good
from ..outcome import Skip, during
from ..subject import Subject


def _without_grad(subject: Subject, mode: Callable[[], AbstractContextManager[object]]) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        expected = subject.run(inputs)
        arguments = subject.with_leaves(inputs.arguments)
        with mode():
            actual = subject.call(arguments)
        require_as_good(subject, case, inputs, actual, expected)

    subject.on_each_probe(check)


def _checkpointing(subject: Subject) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        recomputed = partial(checkpoint, subject.implementation, use_reentrant=False)
        require_as_good(subject, case, inputs, subject.run(inputs, recomputed), subject.run(inputs))

    subject.on_each_probe(check)


def _autocast(subject: Subject) -> str | None:
    refusals = []

    def check(case: Case, inputs: Inputs) -> None:
        for dtype in (torch.bfloat16, torch.float16):
            autocast: Any = torch.autocast(subject.device.type, dtype)
            with during(str(dtype)):
                try:
                    expected = subject.run(inputs, autocast(subject.function.reference))
                except RuntimeError as error:
                    if "autocast" not in str(error):
                        raise
                    # The CPU's torch.cat refuses the other half type, so autocast defines nothing.
                    expected = subject.run(inputs, subject.function.reference)
                try:
                    actual = subject.run(inputs, autocast(subject.implementation))
                except (RuntimeError, ValueError, TypeError) as error:
                    if "autocast" not in str(error):
                        raise
                    refusals.append(str(error))
                    continue
                for name in subject.claimed(case, "bitwise"):
                    with during(f"{name} is not bitwise"):
                        require_same(actual, expected, [name])
                # Where autocast leaves the reference alone, it must leave the op's gradients too.
                usual = subject.call(inputs.arguments, subject.function.reference)
                if fingerprint(usual) == fingerprint({name: expected[name] for name in usual}):
                    require_as_good(subject, case, inputs, actual, subject.run(inputs))
                elif not subject.claimed(case, "bitwise"):
                    raise Skip("autocast changes the reference, whose bytes are not claimed")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mismatch dtype")  # torch's own, of what this provokes.
        subject.on_each_probe(check)
    return f"refused: {refusals[0]}" if refusals else None


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    "no_grad": partial(_without_grad, mode=torch.no_grad),
    "inference_mode": partial(_without_grad, mode=torch.inference_mode),
    "checkpointing": _checkpointing,
    "autocast": _autocast,
}
