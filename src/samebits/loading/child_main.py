"""What the process of a load's checks runs."""

import os
import pickle
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from types import SimpleNamespace

import torch

from ..build import Variant
from ..build.importer import import_variant
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.model import FAMILY
from ..packages.registry import Op
from ..spec import Case
from ..support.torch_private import overridden_kernels
from ..verify.calls import aten_ops_of
from ..verify.environment import torch_device
from ..verify.outcome import summary
from ..verify.run import verify
from ..verify.settings import check_settings
from ..verify.subject import Subject
from .child import Outcome


def serve(descriptor: int, device: Backend) -> None:
    """Says that it is ready, and then answers each `check` until it is killed."""
    channel = Connection(descriptor)
    try:
        torch.zeros(1, device=torch_device(device))
    except Exception as error:
        sys.exit(summary(error))
    channel.send(True)
    calls: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        """Takes each call at once, since a parent that waits to send one reads no answer."""
        with suppress(EOFError):
            while True:
                calls.put(channel.recv_bytes())
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = pickle.loads(calls.get())
        if function == "warm_up":
            with suppress(Exception), check_settings():  # The check meets any error again.
                warm_up(device, *arguments)
            continue
        try:
            channel.send(check(device, *arguments))
        except SamebitsError as error:
            channel.send(SamebitsError(str(error)))


def check(
    device: Backend,
    op: Op,
    variant: Variant,
    refused: Mapping[str, str],
    parents_kernels: Collection[str],
) -> Outcome:
    """Runs the quick check, for a model package without its `refused` layers and ops."""
    module: object = import_variant(variant)
    if op.entry.model:
        optional = {name: import_variant(each) for name, each in variant.optional.items()}
        family = getattr(module, FAMILY).using(optional).without(refused)
        module = SimpleNamespace(**vars(module) | {FAMILY: family})
    record = verify(op, variant, module, device, quick=True)
    # A model's layers leave to torch all that no op does, so there both sides run the same kernel.
    unlike = set() if op.entry.model else set(parents_kernels) ^ set(overridden_kernels())
    replaced = _behind_claims(op, device, unlike) if unlike and not record.failures else []
    return Outcome(record, replaced, broke_gpu=device == "cuda" and not _gpu_works())


def warm_up(device: Backend, ops: Sequence[Op]) -> None:
    """Runs the references, so that their imports and cuDNN's compilations end before the builds.

    cuDNN takes a second or two for each dtype, head size and mask, so those runs overlap.
    """
    subjects = [(op, subject) for op in ops for subject in _references(op, device)]
    for subject in (subject for op, subject in subjects if op.spec.libraries):
        _run(subject, subject.probes[0])  # Imports do not overlap safely.
    with ThreadPoolExecutor(32) as pool:
        for _, subject in subjects if device == "cuda" else ():
            for case in subject.cases:
                pool.submit(_run, subject, case)
            for case in subject.probes:
                for dtype in {torch.bfloat16, torch.float16} - {case.dtype}:
                    pool.submit(_run, subject, case, dtype)


def _run(subject: Subject, case: Case, autocast: torch.dtype | None = None) -> None:
    with torch.autograd.set_multithreading_enabled(False):
        inputs = subject.inputs(case)
        with torch.autocast("cuda", autocast) if autocast else nullcontext():
            subject.run(inputs)


def _references(op: Op, device: Backend) -> list[Subject]:
    functions = (function for function in op.spec.functions if not function.needs)
    return [Subject(each, each.reference, torch_device(device), quick=True) for each in functions]


def _behind_claims(op: Op, device: Backend, kernels: Collection[str]) -> list[str]:
    """Returns the ops of these "aten/NAME/DISPATCH_KEY" that a bitwise claim's reference calls."""
    elsewhere = "CPU" if device == "cuda" else "CUDA"
    parts = (kernel.split("/") for kernel in kernels)
    names = {name.partition(".")[0] for _, name, key in parts if not key.endswith(elsewhere)}
    called: set[str] = set()
    with check_settings():
        for subject in _references(op, device):
            for case in subject.cases:
                called |= aten_ops_of(subject, case, subject.claimed(case, "bitwise"))
    return sorted(names & called)


def _gpu_works() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
