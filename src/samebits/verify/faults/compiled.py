"""The op traces whole under torch.compile and torch.export, and its registration is sound."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from ...build.toolchain import find_cxx
from ...errors import SamebitsError
from ...spec import Arguments
from ...support.torch_private import inductor_compiling_with, tree_map_only
from ..calls import Calls
from ..measure import require_as_good
from ..outcome import Skip, during
from ..subject import Subject

_QUICK = "a quick run compiles nothing"


def compiles(subject: Subject) -> None:
    if subject.quick:
        raise Skip(_QUICK)
    torch.compiler.reset()
    compiled = torch.compile(subject.implementation, fullgraph=True, dynamic=True)
    with _inductors_compiler():
        subject.on_each_probe(
            lambda case, inputs: require_as_good(
                subject, case, inputs, subject.run(inputs, compiled), subject.run(inputs)
            )
        )


def _inductors_compiler() -> AbstractContextManager[object]:
    """Gives Inductor our compiler. It takes all of CXX for a name, and ours may have flags."""
    try:
        return inductor_compiling_with(find_cxx().command[0])
    except SamebitsError as error:
        raise Skip(str(error)) from None


def exports(subject: Subject) -> None:
    """Checks an exported graph.

    That holds the bare ops, so a gradient kept in a Python wrapper is lost.
    """
    if subject.quick:
        raise Skip(_QUICK)

    class Call(torch.nn.Module):
        def forward(self, arguments: Arguments) -> Tensor | Sequence[Tensor]:
            return subject.implementation(**arguments)

    case = subject.probes[0]
    inputs = subject.inputs(case)
    module = torch.export.export(Call(), (inputs.arguments,)).module()
    actual = subject.run(inputs, lambda **arguments: module(arguments))
    require_as_good(subject, case, inputs, actual, subject.run(inputs))


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def opcheck(subject: Subject) -> str:
    if subject.quick:
        raise Skip(_QUICK)
    inputs = subject.inputs(subject.probes[0])
    with Calls() as forward:
        subject.call(inputs.arguments)
    with Calls() as seen:
        subject.run(inputs)
    custom = {op: call for op, call in seen.last.items() if op.namespace not in ("aten", "prim")}
    if not custom:
        raise Skip("the function calls only torch's own ops")
    for op, call in custom.items():
        with during(op.__name__):
            # A backward op may refuse a derivative of its own. Another check covers that.
            prepare = _leaf if op in forward.last else Tensor.detach
            torch.library.opcheck(op, *tree_map_only(Tensor, prepare, call))
    return ", ".join(op.__name__ for op in custom)


CHECKS: dict[str, Callable[[Subject], str | None]] = {"torch.export": exports, "opcheck": opcheck}
