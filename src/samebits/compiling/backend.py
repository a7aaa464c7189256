"""The function that torch.compile calls with each graph, and the check at a graph's first call."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..errors import SamebitsError, VerificationError
from ..loading import get_kernel
from ..support.dynamo_private import SIGNALS, surround_frames
from ..support.torch_private import count_dispatch_modes, has_mode_for_every_op, stands_for_plain
from ..verify.outcome import summary
from .capture import COMPILER, as_eager, guard_settings, is_as_eager
from .culprit import culprit
from .draws import Draws, DrawsDiffer
from .graphs import eager_copy
from .matching import use_ops
from .memory import ALIGNMENT, overlap, taken_for_aligned
from .patterns import op_named
from .report import GRAPHS, GraphReport
from .trial import Trial, first_unlike, with_noise

_OF_A_BUILD = re.compile(r"_(\w+)_(?:cpu|cuda)_[0-9a-f]{12}\.")  # An op's namespace.


def samebits(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph. With `options={"strict": True}`, one that must run as eager raises."""
    options = dict(options or {})
    strict = options.pop("strict", False)
    if mode or options or not isinstance(strict, bool):
        given = f"mode={mode!r}" if mode else f"options={options or {'strict': strict}}"
        raise SamebitsError(f"samebits takes no {given}; it takes options={{'strict': True}}")
    if not is_as_eager.get():
        raise SamebitsError(
            "samebits got a graph that was captured for another backend, and may not be what "
            "eager runs; pass backend='samebits' to torch.compile itself"
        )
    guard_settings(graph)
    return _Graph(graph, inputs, strict).__call__


surround_frames(samebits, as_eager)


class _Graph:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], strict: bool) -> None:
        self._eager = eager_copy(graph)
        self._strict, self._report = strict, GraphReport(_source_of(graph))
        self._chosen: Callable[..., Any] = self._first_call
        self._tensors = [place for place, each in enumerate(inputs) if isinstance(each, Tensor)]
        self._aligned = taken_for_aligned(inputs)
        self._mutated: list[int] = []
        self._matched = use_ops(graph)
        self._report.registry = self._matched.copy()
        try:
            self._compiled = op_named(COMPILER).compile_graph(graph, inputs)
        except SIGNALS:
            raise
        except Exception as error:
            self._report.refused = f"it did not compile: {summary(error)}"
        else:
            self._count()
            self._mutated = [] if self._report.refused else self._compiled.mutated
        GRAPHS.append(self._report)

    def __call__(self, *inputs: Any) -> Any:
        """Runs the graph, as eager for a call that it was not compiled for."""
        for place in self._aligned:
            if inputs[place].data_ptr() % ALIGNMENT:
                return self._eager(*inputs)
        if self._mutated and overlap(inputs, self._mutated, self._tensors):
            return self._eager(*inputs)
        if count_dispatch_modes() and has_mode_for_every_op():
            return self._eager(*inputs)
        return self._chosen(*inputs)

    def _count(self) -> None:
        report = self._report
        for overload, reason in self._compiled.operations:
            name = re.sub(r"^aten\.|\.(default|Tensor)$", "", overload)
            built = _OF_A_BUILD.match(name)
            if reason is None:
                report.fused[name] += 1
            elif not built:
                report.eager[name, reason] += 1
            elif (package := built[1].replace("_", "-")) not in self._matched:
                report.registry[package] += 1  # The model calls it itself, as a patched one does.
        report.refused = self._compiled.refusal

    def _first_call(self, *inputs: Any) -> Any:
        """Compares the compiled graph with eager, and runs the one that later calls will get."""
        report = self._report
        if any(map(stands_for_plain, inputs)):  # DDP calls each part of a graph to get its shapes.
            return (self._eager if report.refused else self._compiled.call)(*inputs)
        reasons = map(_why_not_package, (COMPILER, *self._matched))
        report.refused = report.refused or next(filter(None, reasons), None)
        opaque = [] if report.refused else self._compiled.opaque
        places = {place for op, place in opaque if not _OF_A_BUILD.match(str(op))}
        draws = Draws(places)
        report.refused = report.refused or self._difference(Trial(inputs, self._mutated, draws))
        if not (report.refused or places):
            report.refused = self._difference_on_noise(inputs)
        if report.refused is None:
            report.checked, self._chosen = True, self._compiled.call
            return draws.compiled(self._chosen, *inputs)
        if self._strict:
            raise VerificationError(f"{report.source} cannot run compiled: {report.refused}")
        warnings.warn(f"samebits: {report}", stacklevel=1)
        self._chosen = self._eager
        return draws.eager(self._eager, *inputs)

    def _difference_on_noise(self, inputs: Sequence[Any]) -> str | None:
        asserts = any("assert" in name for name, _ in self._report.eager)
        if not asserts and (noisy := with_noise(inputs)):
            with suppress(RuntimeError, IndexError):  # Eager itself may refuse these values.
                if found := self._difference(Trial(noisy, self._mutated, Draws(()))):
                    return f"with noise in place of its blank inputs, {found}"
        return None

    def _difference(self, trial: Trial) -> str | None:
        """Describes how the two differ, if they do. A model's own error comes from eager's run."""
        expected = trial.eager(self._eager)
        try:
            difference = first_unlike(trial.compiled(self._compiled.call), expected)
        except torch.OutOfMemoryError:
            raise
        except DrawsDiffer as error:
            difference = str(error)
        except Exception as error:
            return f"its check raised {summary(error)}"
        if difference is None:
            return None
        del expected
        for place, node in enumerate(self._eager.graph.find_nodes(op="placeholder")):
            difference = difference.replace(f"input[{place}]", f"the input {node.name}")
        with suppress(Exception):  # The difference stands, with or without a name.
            if found := culprit(self._eager, trial, op_named(COMPILER).compile_graph):
                return f"{difference}. The first operation that differs is {found}"
        suspects = "".join(f" It calls the op {name}." for name in self._matched)
        return f"{difference}. No one operation differs alone.{suspects}"


@cache
def _why_not_package(name: str) -> str | None:
    try:
        get_kernel(name)
    except VerificationError as error:
        return str(error).splitlines()[0]
    return None


def _source_of(graph: GraphModule) -> str:
    """Names a graph by the outermost frame of its first operation."""
    traces = (node.stack_trace for node in graph.graph.nodes if node.op.startswith("call_"))
    found = re.search(r'File "(.*)", line (\d+), in (.*)', next(filter(None, traces), ""))
    return f"{found[3]} ({found[1]}:{found[2]})" if found else "a graph"
