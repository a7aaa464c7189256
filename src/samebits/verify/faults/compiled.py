"""The op traces whole under torch.compile, and its registration is sound."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..calls import Calls
from ..compare import require_same
from ..outcome import Skip, during
from ..subject import Subject

_QUICK = "a quick run compiles nothing"


def compiles(subject: Subject) -> None:
    if subject.quick:
        raise Skip(_QUICK)
    torch.compiler.reset()
    compiled = torch.compile(subject.implementation, fullgraph=True, dynamic=True)
    subject.on_each_probe(
        lambda case, inputs: require_same(
            subject.run(inputs, compiled), subject.run(inputs), subject.settled(case)
        )
    )


def opcheck(subject: Subject) -> str:
    if subject.quick:
        raise Skip(_QUICK)
    inputs = subject.inputs(subject.probes[0])
    with Calls() as seen:
        subject.run(inputs)
    custom = {op: call for op, call in seen.last.items() if op.namespace not in ("aten", "prim")}
    if not custom:
        raise Skip("the function calls only torch's own ops")
    for op, call in custom.items():
        with during(op.__name__):
            torch.library.opcheck(op, *tree_map_only(Tensor, Tensor.detach, call))
    return ", ".join(op.__name__ for op in custom)
