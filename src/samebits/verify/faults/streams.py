"""The op runs on torch's current stream and its tensors' device, and never waits for the GPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...spec import Case, Inputs
from ...support.torch_private import stall_gpu
from ..measure import require_as_good
from ..outcome import Failure, Skip, during
from ..subject import Subject, changed, tensors_of

_STALL_CYCLES = 100_000_000  # About 50 ms: long past the time that the host takes to make a call.


def _refill(buffers: Inputs, inputs: Inputs) -> None:
    for name, tensor in tensors_of(inputs).items():
        tensors_of(buffers)[name].copy_(tensor)


def _warm_stream(subject: Subject, inputs: Inputs) -> torch.cuda.Stream:
    """Returns a side stream on which the op has its kernels loaded and its memory cached."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        subject.run(inputs)
    torch.cuda.synchronize()
    return stream


def _side_stream(subject: Subject, case: Case, inputs: Inputs) -> None:
    """Runs the op behind a slow producer.

    A kernel on any other stream would run early, and read the buffers' old values.
    """
    expected, buffers = subject.run(inputs), subject.inputs(case, seed=1)
    with torch.cuda.stream(_warm_stream(subject, buffers)):
        stall_gpu(_STALL_CYCLES)
        _refill(buffers, inputs)
        actual = subject.run(buffers)
    torch.cuda.synchronize()
    require_as_good(subject, case, inputs, actual, expected)


def _isolation(subject: Subject) -> None:
    """Checks that calls which start at once on their own streams give their usual results."""
    _require_gpu(subject)
    cases = subject.probes_with_claims()
    calls = [(case, subject.inputs(case, seed)) for seed in (0, 1) for case in cases]
    streams = [_warm_stream(subject, inputs) for _, inputs in calls]
    stall_gpu(_STALL_CYCLES)
    results = []
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    for stream, (_, inputs) in zip(streams, calls, strict=True):
        with torch.cuda.stream(stream):
            results.append(subject.run(inputs))
    torch.cuda.synchronize()
    for (case, inputs), actual in zip(calls, results, strict=True):
        with during(f"case {case.name}"):
            require_as_good(subject, case, inputs, actual, subject.run(inputs))


def _graph_replay(subject: Subject, case: Case, inputs: Inputs) -> None:
    expected, buffers = subject.run(inputs), subject.inputs(case, seed=1)
    graph = torch.cuda.CUDAGraph()
    # Relaxed, so that the caller's other threads may go on using CUDA meanwhile.
    with torch.cuda.graph(
        graph, stream=_warm_stream(subject, buffers), capture_error_mode="relaxed"
    ):
        actual = subject.run(buffers)
    graph.replay()
    _refill(buffers, inputs)
    graph.replay()
    require_as_good(subject, case, inputs, actual, expected)


def _no_host_sync(subject: Subject, case: Case, inputs: Inputs) -> None:
    """Checks that the call does not wait for the GPU.

    A busy host can outlast one stall, but only a call that waits outlasts every one.
    """
    subject.run(inputs)
    for stall in (1, 8, 32):
        stall_over = torch.cuda.Event()
        stall_gpu(stall * _STALL_CYCLES)
        stall_over.record()
        subject.run(inputs)
        waited = stall_over.query()
        torch.cuda.synchronize()
        if not waited:
            return
    raise Failure("the call waited for the GPU")


def _device_guard(subject: Subject, case: Case, inputs: Inputs) -> None:
    if torch.cuda.device_count() < 2:
        raise Skip("it takes a second GPU")
    if subject.quick:
        raise Skip("a quick run keeps to its own GPU")
    expected = subject.run(inputs)
    with torch.cuda.device((subject.device.index + 1) % torch.cuda.device_count()):
        actual = subject.run(inputs)
    require_as_good(subject, case, inputs, actual, expected)


def _mixed_devices(subject: Subject, case: Case, inputs: Inputs) -> None:
    names = [k for k, t in tensors_of(inputs).items() if k in inputs.arguments and t.dim()]
    if len(names) < 2:
        raise Skip("the function takes one tensor")
    for name in names:
        try:
            subject.call(changed(inputs, Tensor.cpu, [name]).arguments)
        except (RuntimeError, ValueError) as error:
            if "cpu" in str(error).lower():
                continue
            raise
        raise Failure(f"it accepted {name} on the CPU beside tensors on the GPU")


def _require_gpu(subject: Subject) -> None:
    if subject.device.type != "cuda":
        raise Skip("it takes a GPU")


def _on_gpu(subject: Subject, check: Callable[[Subject, Case, Inputs], None]) -> None:
    _require_gpu(subject)
    subject.on_each_probe(partial(check, subject))


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    "side stream": partial(_on_gpu, check=_side_stream),
    "isolation": _isolation,
    "no host sync": partial(_on_gpu, check=_no_host_sync),
    "device guard": partial(_on_gpu, check=_device_guard),
    "mixed devices": partial(_on_gpu, check=_mixed_devices),
    "graph replay": partial(_on_gpu, check=_graph_replay),
}
