"""Runs references while a compiler works, so that a later check finds torch's kernels ready.

cuDNN compiles for a second or two at each new kind of attention, and keeps the result for all
threads. A kind is a dtype, a head size and a mask, with or without a backward.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch

from ..formats.manifest import Backend
from ..spec import Case, Spec
from ..support import threads
from .ambient import plain_modes
from .environment import torch_device
from .subject import Subject

Run = Callable[[], None]


def rehearse(specs: Sequence[Spec], device: Backend) -> None:
    """On a GPU the runs overlap, but not with the imports that a spec's first cases make."""
    where = torch_device(device)
    first: list[Run] = []
    at_once: list[Run] = []
    after_first: list[Run] = []
    for spec in specs:
        for function in (function for function in spec.functions if not function.needs):
            subject = Subject(function, function.reference, where, quick=True)
            if device == "cpu" or spec.libraries:
                first += [partial(_run, subject, case) for case in subject.probes]
            if device == "cuda":
                (after_first if spec.libraries else at_once).extend(_runs_of(subject))
    with plain_modes(device):
        started = [threads.start(run) for run in at_once]
        try:
            for run in first:
                run()
            started += [threads.start(run) for run in after_first]
        finally:
            wait(started)


def _runs_of(subject: Subject) -> Iterator[Run]:
    """Each case, and the probes under autocast too, as the checks of modes take them."""
    for case in subject.cases:
        yield partial(_run, subject, case)
    for case in subject.probes:
        for dtype in {torch.bfloat16, torch.float16} - {case.dtype}:
            yield partial(_run, subject, case, torch.autocast("cuda", dtype))


def _run(subject: Subject, case: Case, mode: Any = None) -> None:
    on_its_gpu = torch.cuda.device(subject.device if subject.device.type == "cuda" else -1)
    # The check will meet any error, and report it.
    with on_its_gpu, torch.autograd.set_multithreading_enabled(False), suppress(Exception):
        inputs = subject.inputs(case)
        with mode or nullcontext():
            subject.run(inputs)
