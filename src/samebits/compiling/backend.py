"""The function that torch.compile calls with each graph, and the check at a graph's first call."""

import copy
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..errors import SamebitsError, VerificationError
from ..loading import get_kernel
from ..support.torch_private import as_compiling, capture_as_written, dynamo_signals
from ..verify.outcome import summary
from .culprit import culprit
from .matching import unchecked, use_ops
from .patterns import name_of
from .report import GRAPHS, GraphReport
from .trial import first_unlike, overlap, trial

COMPILER = "exact-inductor"
_OF_A_BUILD = re.compile(r"_(\w+)_(?:cpu|cuda)_[0-9a-f]{12}\.")  # An op's namespace.


def samebits(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options={"strict": True}` raises where a graph would otherwise warn and run as eager."""
    options = dict(options or {})
    strict = options.pop("strict", False)
    if mode or options or not isinstance(strict, bool):
        given = f"mode={mode!r}" if mode else f"options={options or {'strict': strict}}"
        raise SamebitsError(f"samebits takes no {given}; it takes options={{'strict': True}}")
    capture_as_written(any(map(_may_be_of_a_split_sum, graph.graph.nodes)))
    return _Graph(graph, inputs, strict).__call__


class _Graph:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], strict: bool) -> None:
        self._eager = GraphModule(graph, copy.deepcopy(graph.graph))
        self._strict, self._report = strict, GraphReport(_source_of(graph))
        self._chosen: Callable[..., Any] | None = None
        self._mutated: list[int] = []
        compiler = unchecked(COMPILER)
        self._matched = use_ops(graph)
        self._report.registry = self._matched.copy()
        try:
            with as_compiling():
                self._compiled = compiler.compile_graph(graph, inputs)
        except dynamo_signals():
            raise
        except Exception as error:
            self._report.refused = f"it did not compile: {summary(error)}"
        else:
            self._count()
            self._mutated = [] if self._report.refused else self._compiled.mutated
        GRAPHS.append(self._report)

    def __call__(self, *inputs: Any) -> Any:
        if self._mutated and overlap(inputs, self._mutated):  # It was compiled for separate ones.
            return self._eager(*inputs)
        if self._chosen is None:
            self._chosen = self._choose(inputs)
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

    def _choose(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        report = self._report
        report.refused = report.refused or self._against(inputs)
        if report.refused is None:
            report.checked = True
            call: Callable[..., Any] = self._compiled.call
            return call
        if self._strict:
            raise VerificationError(f"{report.source} cannot run compiled: {report.refused}")
        warnings.warn(f"samebits: {report}", stacklevel=1)
        return self._eager

    def _against(self, inputs: Sequence[Any]) -> str | None:
        """An error of the model's own comes from eager's run, as it would with no compiler."""
        for name in (COMPILER, *self._matched):
            if reason := _against_package(name):
                return reason
        mutated = self._mutated
        expected = trial(self._eager, inputs, mutated)
        try:
            difference = first_unlike(trial(self._compiled.call, inputs, mutated), expected)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return f"its check raised {summary(error)}"
        if difference is None:
            return None
        del expected
        for place, node in enumerate(self._eager.graph.find_nodes(op="placeholder")):
            difference = difference.replace(f"input[{place}]", f"the input {node.name}")
        with suppress(Exception):  # The difference stands, with or without a name.
            if found := culprit(self._eager, inputs, mutated, unchecked(COMPILER).compile_graph):
                return f"{difference}. The first operation that differs is {found}"
        suspects = "".join(f" It calls the op {name}." for name in self._matched)
        return f"{difference}. No one operation differs alone.{suspects}"


def _may_be_of_a_split_sum(node: Node) -> bool:
    name = name_of(node) if node.op.startswith("call_") else ""
    return name.partition(".")[0] in ("add_", "div", "fma") or name.startswith("_foreach")


@cache
def _against_package(name: str) -> str | None:
    try:
        get_kernel(name)
    except VerificationError as error:
        return str(error).splitlines()[0]
    return None


def _source_of(graph: GraphModule) -> str:
    """By the outermost frame of its first operation."""
    traces = (node.stack_trace for node in graph.graph.nodes if node.op.startswith("call_"))
    found = re.search(r'File "(.*)", line (\d+), in (.*)', next(filter(None, traces), ""))
    return f"{found[3]} ({found[1]}:{found[2]})" if found else "a graph"
