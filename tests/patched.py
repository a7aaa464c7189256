"""For tests of patched models: comparing bytes, counting ops, and offloading that hides nothing."""

import inspect
import pkgutil
import sys
from contextlib import contextmanager
from functools import partial
from types import CodeType

import pytest
import torch

import samebits
from samebits.replaying.plain import without_replay
from samebits.stock.comparing import code_of

patch = partial(samebits.patch, verify=False)


def count_ops(call, ops):
    """The call's result, and how often each of these fused ops ran in it."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with without_replay(), torch.profiler.profile(activities=activities) as profiler:
        result = call()
    # `profiler.events()` would take several times as long as a tiny model.
    events = [e for e in profiler.profiler.kineto_results.events() if e.name().startswith("_")]
    counts, busy_until = dict.fromkeys(ops, 0), dict.fromkeys(ops, 0)
    for event in sorted(events, key=lambda event: event.start_ns()):
        name = event.name().partition("::")[2]
        if name in counts and event.start_ns() >= busy_until[name]:  # Autograd calls it again.
            counts[name], busy_until[name] = counts[name] + 1, event.end_ns()
    return result, {name: count for name, count in counts.items() if count}


def calls_in(run):
    """The code of each Python call that `run` makes."""
    codes = []
    sys.setprofile(lambda frame, event, _: event == "call" and codes.append(frame.f_code))
    try:
        run()
    finally:
        sys.setprofile(None)
    return codes


def skipped_functions(model, run, family):
    """diffusers' functions that no longer run once the model is patched, and those not named."""
    run(model)
    by_stock = {code for code in calls_in(lambda: run(model)) if "/diffusers/" in code.co_filename}
    samebits.patch(model, family=family)
    skipped = by_stock - set(calls_in(lambda: run(model)))
    functions = [pkgutil.resolve_name(name) for name in code_of(family)]
    functions += [inspect.unwrap(function) for function in functions]
    named = [function.__code__ for function in functions if hasattr(function, "__code__")]
    for code in named:
        named += [each for each in code.co_consts if isinstance(each, CodeType)]
    return skipped, skipped - set(named)


def same(a, b):
    """By their bytes: torch.equal would take -0 for +0."""
    raw = (x.detach().contiguous().view(torch.uint8) for x in (a, b))
    return a.dtype == b.dtype and bool(a.isfinite().all()) and torch.equal(*raw)


def weight_gradients(model, run):
    """Of the mean square of what `run` returns for the model."""
    loss = run(model.requires_grad_()).float().square().mean()
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@contextmanager
def fresh_memory_poisoned():
    """Deterministic mode fills it with NaN, so an offloaded weight cannot look loaded."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def offloading(kind):
    """Through the disk: from CPU to CPU, a weight that was never loaded would still be there."""

    def enable(model, device, folder, **_):
        options = {"num_blocks_per_group": 1} if kind == "block_level" else {}
        model.enable_group_offload(
            device, offload_type=kind, offload_to_disk_path=str(folder), **options
        )

    return enable


def accelerate_offloading(model, device, **_):
    pytest.importorskip("accelerate").cpu_offload(model, device)
