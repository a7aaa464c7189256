"""Checks each workload's outputs, then times it."""

import datetime
import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType

import torch
import torch._functorch.config
from torch import Tensor

from ..build import Variant
from ..console import progress
from ..errors import SamebitsError, VerificationError
from ..manifest import Backend
from ..package import Package
from ..spec import Implementation, Inputs, Spec, dtype_name
from ..verify.compare import compare
from ..verify.environment import describe_environment, torch_device
from ..verify.measure import require_claims
from ..verify.outcome import Failure, Skip, during, needing_memory
from ..verify.run import implementation_of, plain_modes
from ..verify.subject import Subject
from . import timing
from .results import COMPILED, EAGER, OURS, Agreement, CeilingEntry, Result, Tags, WorkloadEntry
from .workload import Benchmark, Workload

TimedCall = Callable[[], Sequence[Tensor]]


class Bench:
    """One run. A `brief` one is the headline workloads, against eager alone."""

    def __init__(
        self,
        package: Package,
        variant: Variant,
        module: ModuleType,
        device: Backend,
        *,
        brief: bool,
    ) -> None:
        self._package, self._module, self._brief = package, module, brief
        self.skipped: list[str] = []
        self._device = torch_device(device)
        self._ceiling = cache(partial(timing.measure_ceiling, device=self._device))
        self._about = {
            "ts": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "run": uuid.uuid4().hex,
            "env": describe_environment(package, device),
            "tags": Tags(
                op=package.name,
                version=package.version,
                source_hash=package.source_hash,
                digest=variant.digest,
            ),
        }

    def run(self) -> list[Result]:
        benchmark = self._package.import_evidence("bench", "BENCHMARK", Benchmark)
        results = []
        for workload in benchmark.cuda if self._device.type == "cuda" else benchmark.cpu:
            if self._brief and not workload.headline:
                continue
            name = f"{self._package.name}: {workload.case.name}"
            progress(f"Checking and timing {name}")
            try:
                # The backward is run many times on one graph, which must keep its buffers.
                with (
                    needing_memory(),
                    plain_modes(self._device.type),
                    torch._functorch.config.patch(donated_buffer=False),
                ):
                    results += self._time(workload)
            except Skip as reason:
                self.skipped.append(name)
                progress(f"Skipped {name}: {reason}")
            except Failure as failure:
                raise VerificationError(
                    f"{name} is wrong, so it was not timed: {failure}"
                ) from None
        if not results:
            raise SamebitsError(f"{self._package.name}: no workload ran on {self._device.type}")
        return results

    def _time(self, workload: Workload) -> list[Result]:
        spec = self._package.import_evidence("spec", "SPEC", Spec)
        function, device = spec.function(workload.function), self._device
        subject = Subject(function, implementation_of(self._module, function), device, quick=False)
        inputs = subject.inputs(workload.case)
        if not workload.backward:
            inputs = Inputs(inputs.arguments, {})
        with during(""):
            require_claims(subject, workload.case, inputs)

        rivals = {OURS: subject.implementation, EAGER: workload.eager}
        if not self._brief:
            torch.compiler.reset()
            rivals[COMPILED] = torch.compile(workload.eager, fullgraph=True, dynamic=False)
        calls: dict[str, TimedCall] = {}

        def prepare(name: str) -> None:
            calls[name] = _timed_call(subject, inputs, rivals[name])
            calls[name]()

        first_ms = {name: timing.wall_ms(partial(prepare, name), device) for name in rivals}
        on_device = timing.device_times(calls) if device.type == "cuda" else {}
        on_clock = timing.wall_times(calls, device)
        gb_per_s = self._ceiling(workload.ceiling)
        expected = calls[EAGER]()

        results = []
        for name, call in calls.items():
            ms = on_device.get(name, on_clock[name]).p50
            share = round(workload.bytes_moved / ms / 1e6 / gb_per_s, 4)
            peak, scratch = _memory(call) if device.type == "cuda" else (None, None)
            found = [compare(a, b) for a, b in zip(call(), expected, strict=True)]
            measured = {
                "impl": name,
                "wl": _entry(workload),
                "lat_ms": on_clock[name],
                "device_ms": on_device.get(name),
                "ceiling": CeilingEntry(
                    kind=workload.ceiling, gb_per_s=round(gb_per_s, 1), share=share
                ),
                "compile_ms": round(first_ms[name], 3),
                "peak_bytes": peak,
                "scratch_bytes": scratch,
                "absmax": max(c.max_abs for c in found),
                "corr": Agreement(
                    differ=sum(c.differ for c in found), numel=sum(c.numel for c in found)
                ),
            }
            results.append(Result.model_validate(self._about | measured))
        return results


def _timed_call(subject: Subject, inputs: Inputs, implementation: Implementation) -> TimedCall:
    if not inputs.grads:
        return lambda: list(subject.call(inputs.arguments, implementation).values())
    arguments = subject.with_leaves(inputs.arguments)
    outputs = list(subject.call(arguments, implementation).values())
    leaves = [arguments[name] for name in subject.function.differentiable]
    grads = list(inputs.grads.values())
    return partial(torch.autograd.grad, outputs, leaves, grads, retain_graph=True)


def _memory(call: TimedCall) -> tuple[int, int]:
    """The most that a call holds at once, and how much of that is not its results."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = call()
    peak = torch.cuda.max_memory_allocated() - before
    return peak, peak - sum(result.nbytes for result in results)


def _entry(workload: Workload) -> WorkloadEntry:
    return WorkloadEntry(
        name=workload.case.name,
        function=workload.function,
        dtype=dtype_name(workload.case.dtype),
        shape=dict(workload.shape),
        bytes_moved=workload.bytes_moved,
        headline=workload.headline,
    )
