"""Checks each workload's outputs, then times it."""

import datetime
import platform
import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..build import Variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import file_stem
from ..formats.results import (
    COMPILED,
    EAGER,
    OURS,
    CeilingEntry,
    Machine,
    Result,
    Tags,
    WorkloadEntry,
)
from ..packages.package import Package
from ..spec import Function, Implementation, Inputs, Spec, dtype_name
from ..support.console import progress
from ..support.torch_private import keeping_saved_buffers
from ..verify.environment import describe_environment, torch_device
from ..verify.measure import require_claims
from ..verify.outcome import Failure, Skip, during, needing_memory, summary
from ..verify.run import implementation_of
from ..verify.settings import check_settings
from ..verify.subject import Subject
from . import timing
from .agreement import agreement, unlike_bytes
from .workload import Benchmark, Workload

TimedCall = Callable[[], Tensor | Sequence[Tensor]]
_SEED = 0


class Bench:
    """One run. A `brief` one is the headline workloads, against eager alone.

    Attributes:
        path: Where its results belong.
        skipped: The workloads that did not fit in memory.
        bytes_unlike_eager: By workload, how many bytes of the op's results are, and of how many.
    """

    def __init__(
        self,
        package: Package,
        variant: Variant,
        module: ModuleType,
        device: Backend,
        *,
        brief: bool,
    ) -> None:
        self._package, self._variant, self._module, self._brief = package, variant, module, brief
        self._backend, self._device = device, torch_device(device)
        self._ceiling = cache(partial(timing.measure_ceiling, device=self._device))
        here = describe_environment(package.spec, device)
        self.path = package.benchmarks_dir / f"{file_stem(package.version, here)}.jsonl"
        self.skipped: list[str] = []
        self.bytes_unlike_eager: dict[str, tuple[int, int]] = {}
        self._about = {
            "ts": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "run": uuid.uuid4().hex,
            "env": Machine(
                torch=here.torch,
                cuda=here.cuda,
                gpu=here.device if device == "cuda" else None,
                sm=here.capability,
                py=here.python,
                plat=platform.platform(),
            ),
        }

    def run(self) -> list[Result]:
        benchmark = self._package.import_evidence("bench", "BENCHMARK", Benchmark)
        spec = Spec([*self._package.spec.functions, *benchmark.functions])
        results = []
        for workload in benchmark.cuda if self._backend == "cuda" else benchmark.cpu:
            if self._brief and not workload.headline:
                continue
            name = f"{self._package.name}: {workload.case.name}"
            progress(f"Checking and timing {name}")
            try:
                with (
                    needing_memory(),
                    check_settings(),
                    keeping_saved_buffers(),
                ):
                    results += self._time(spec.function(workload.function), workload)
            except Skip as reason:
                self.skipped.append(name)
                progress(f"Skipped {name}: {reason}")
            except Failure as failure:
                raise VerificationError(
                    f"{name} is wrong, so it was not timed: {failure}"
                ) from None
        if not results:
            raise SamebitsError(f"{self._package.name}: no workload ran on {self._backend}")
        return results

    def _time(self, function: Function, workload: Workload) -> list[Result]:
        device = self._device
        ours = implementation_of(self._module, function, self._variant)
        subject = Subject(function, ours, device, quick=False)
        inputs = subject.inputs(workload.case, _SEED)
        if not workload.gradients:
            inputs = Inputs(inputs.arguments, {})
        with during(""):
            require_claims(subject, workload.case, inputs)

        rivals = {OURS: subject.implementation, EAGER: workload.eager}
        if workload.compiled and not self._brief:
            torch.compiler.reset()
            whole = torch.compile(workload.eager, fullgraph=True, dynamic=False)
            rivals[COMPILED] = whole if workload.compiled is True else workload.compiled
        yardsticks = {} if self._brief else workload.yardsticks
        calls: dict[str, TimedCall] = {}

        def prepare(name: str, implementation: Implementation) -> None:
            call = _timed_call(implementation, inputs, workload.gradients)
            call()
            calls[name] = call

        lines: dict[str, dict[str, Any]] = {}
        for name, implementation in {**rivals, **yardsticks}.items():
            try:
                first_ms = timing.wall_ms(partial(prepare, name, implementation), device)
                lines[name] = {"ok": True, "compile_ms": round(first_ms, 3)}
            except Exception as error:
                if name in (OURS, EAGER):
                    raise
                lines[name] = {"ok": False, "err": summary(error)}

        on_device = (
            timing.device_times(calls, workload.repetitions) if device.type == "cuda" else {}
        )
        on_clock = timing.wall_times(calls, device)
        names = [f"{name}.grad" for name in workload.gradients] or function.outputs
        expected = dict(zip(names, _tensors(calls[EAGER]), strict=True))
        for name, call in calls.items():
            line = lines[name]
            line.update(lat_ms=on_clock[name], device_ms=on_device.get(name))
            if device.type == "cuda":
                line["peak_bytes"], line["scratch_bytes"] = _memory(call)
            if name in rivals:
                line["ceiling"] = self._share(workload, on_device.get(name, on_clock[name]).p50)
                actual = dict(zip(names, _tensors(call), strict=True))
                line["corr"], line["absmax"] = agreement(actual, expected, workload.tolerance)
                if name == OURS:
                    self.bytes_unlike_eager[workload.case.name] = unlike_bytes(actual, expected)
        return [
            Result.model_validate(self._about | self._labels(name, workload) | line)
            for name, line in lines.items()
        ]

    def _share(self, workload: Workload, ms: float) -> CeilingEntry | None:
        if workload.ceiling is None:
            return None
        gb_per_s = self._ceiling(workload.ceiling)
        share = workload.bytes_moved / ms / 1e6 / gb_per_s
        return CeilingEntry(
            kind=workload.ceiling, gb_per_s=round(gb_per_s, 1), share=round(share, 4)
        )

    def _labels(self, name: str, workload: Workload) -> dict[str, object]:
        package = self._package
        tags = Tags(
            family=OURS if name == OURS else "pytorch",
            backend=self._backend,
            op=package.name,
            version=package.version,
            source_hash=package.source_hash,
            code_hash=package.code_hash,
            digest=self._variant.digest,
        )
        entry = WorkloadEntry(
            name=workload.case.name,
            function=workload.function,
            dtype=dtype_name(workload.case.dtype),
            device=self._backend,
            seed=_SEED,
            bytes_moved=workload.bytes_moved,
            clock=workload.clock,
            headline=workload.headline,
            **workload.shape,
        )
        return {"impl": name, "tags": tags, "wl": entry}


def _timed_call(
    implementation: Implementation, inputs: Inputs, gradients: Sequence[str]
) -> TimedCall:
    """Makes the call to time, with no Python of ours around it to flatter a slow one."""
    leaves = {name: inputs.arguments[name].detach().requires_grad_() for name in gradients}
    forward = partial(implementation, **(inputs.arguments | leaves))
    if not gradients:
        return forward
    graph = (_tensors(forward), list(leaves.values()), list(inputs.grads.values()))
    return partial(torch.autograd.grad, *graph, retain_graph=True)


def _tensors(call: TimedCall) -> list[Tensor]:
    returned = call()
    return [returned] if isinstance(returned, Tensor) else list(returned)


def _memory(call: TimedCall) -> tuple[int, int]:
    """Returns the most that a call holds at once, and how much of that is not its results."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = _tensors(call)
    peak, kept = torch.cuda.max_memory_allocated() - before, torch.cuda.memory_allocated() - before
    del results  # Not their sizes: a gradient that is passed through takes no new memory.
    return peak, peak - kept
