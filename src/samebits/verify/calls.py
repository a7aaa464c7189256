"""Watches which ops and kernels a piece of code runs, its backward included."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ..replaying.plain import without_replay
from ..spec import Case, Implementation
from ..support.torch_private import TorchDispatchMode
from .subject import Subject

_NAME_LENGTH = 160  # Template arguments run to thousands of characters.
_BOOKKEEPING = re.compile(
    r"aten::(.*empty.*|as_strided|detach|to|view|reshape|resize_|unsqueeze|expand|slice|select"
    r"|narrow|chunk|split.*|alias|item|_local_scalar_dense|result_type|promote_types)"
)


class Calls(TorchDispatchMode):
    """`last` has the arguments and keyword arguments of each op's last call."""

    def __init__(self) -> None:
        super().__init__()
        self.last: dict[Any, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.last[func] = (args, kwargs or {})
        return func(*args, **(kwargs or {}))


def dispatched_to(subject: Subject, implementation: Implementation) -> list[str]:
    """Lists what it really ran: kernels on a GPU; on the CPU, ops and the ops that those call."""
    on_gpu = subject.device.type == "cuda"
    # torch picks kernels by size, so a real size is looked at too.
    real_size = [case for case in subject.cases if case.full][:1]
    all_inputs = [subject.inputs(case) for case in (subject.probes[0], *real_size)]
    synchronize = torch.get_device_module(subject.device).synchronize
    synchronize()
    activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
    with without_replay(), profile(activities=[activity], acc_events=True) as profiler:
        for inputs in all_inputs:
            subject.run(inputs, implementation)
        synchronize()
    names = {e.name for e in profiler.events() or () if e.device_type.name == activity.name}
    if on_gpu:
        return sorted({name.removeprefix("void ")[:_NAME_LENGTH] for name in names})
    return sorted(
        n for n in names if re.fullmatch(r"\w+::\w+", n) and not _BOOKKEEPING.fullmatch(n)
    )


def aten_ops_of(subject: Subject, case: Case, tensors: Collection[str]) -> set[str]:
    """Returns the names of the ATen ops that it takes to compute those outputs and gradients."""
    if not tensors:
        return set()
    inputs = subject.inputs(case)
    if set(tensors) <= set(subject.function.outputs):
        inputs = replace(inputs, grads={})
    with without_replay(), profile(activities=[ProfilerActivity.CPU], acc_events=True) as profiler:
        subject.run(inputs)
    return {event.name.removeprefix("aten::") for event in profiler.events() or ()}
