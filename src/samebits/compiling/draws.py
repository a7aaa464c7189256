"""Lets the runs of a graph's first call share one set of random numbers.

Eager's run draws from the process's generators, once, as it would with no compiler. Each later run
must ask for the same draws in the same order, and gets copies. So no generator is ever set back,
and it does not matter what other threads draw meanwhile.
"""

import ctypes
import re
import zlib
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..support.nested import leaves
from ..support.torch_private import (
    TorchDispatchMode,
    composite_kernel,
    mode_of_this_thread,
    named_arguments,
    tree_map_only,
    written_arguments,
)
from .graphs import checkpointed, copy_with, parts_of

# They fill a tensor like `self`, and never read it. Tracing makes those in place functional.
_FILLS = re.compile(
    r"aten::(\w+_like|bernoulli|cauchy|exponential|geometric|log_normal|normal|random|uniform)"
)
_SPELLED_OUT_BY_TRACING = ("dtype", "layout", "device", "pin_memory", "memory_format")


class DrawsDiffer(Exception):
    """A run has asked for other random numbers than eager's."""


class _Kept:
    """A tensor's copy that waits in the host's memory."""

    def __init__(self, tensor: Tensor) -> None:
        memory = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        self._bytes, self._empty = memory.to("cpu", copy=True), tensor.new_empty(0)
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def copy(self) -> Tensor:
        memory = self._bytes.to(self._empty.device, copy=True).untyped_storage()
        return self._empty.new_empty(0).set_(memory, *self._layout)


class _Draw(NamedTuple):
    """One call of eager's.

    Attributes:
        returned: The place among `written` of the tensor that an op in place returns.
        states: Those of the generators before the call, by device.
    """

    name: str
    arguments: list[tuple[str, Any]]
    result: Any
    written: list[_Kept]
    returned: int | None
    states: dict[torch.device, Tensor]


class Draws(TorchDispatchMode):
    """Records the draws of its first run, which must be eager's, and replays them in all others.

    Args:
        places: The stack traces of the nodes that may draw. With none, a graph just runs.
    """

    supports_higher_order_operators = True

    def __init__(self, places: Collection[str | None]) -> None:
        super().__init__()
        self._places = places
        self._recorded: list[_Draw] = []
        self._awaited: deque[_Draw] | None = None

    def eager(self, graph: GraphModule, *inputs: Any) -> Any:
        """Runs a graph with only those nodes under the mode, which can change torch's kernels."""
        if not self._places:
            return graph(*inputs)
        traces = {node.stack_trace for part in parts_of(graph) for node in part.graph.nodes}
        are_known = all(place and place in traces for place in self._places)
        watch = partial(self._watch, self._places if are_known else traces)
        return self._run(copy_with(graph, watch), inputs)

    def compiled(self, call: Callable[..., Any], *inputs: Any) -> Any:
        return self._run(partial(self._watched, call), inputs) if self._places else call(*inputs)

    def _run(self, call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        try:
            outputs = call(*inputs)
            if self._awaited:
                raise DrawsDiffer(f"it leaves out a draw of eager's, by {self._awaited[0].name}")
            return outputs
        finally:
            self._awaited = deque(self._recorded)

    def _watch(self, places: Collection[str | None], node: Node) -> None:
        target: Any = node.target

        def call(*args: Any, **kwargs: Any) -> Any:
            if isinstance(target, str):
                return self._watched(getattr(args[0], target), *args[1:], **kwargs)
            return self._watched(target, *args, **kwargs)

        if target is checkpointed:  # Its backward would go by the generators, which have moved on.
            node.target = _call_region
        elif getattr(target, "namespace", None) == "higher_order":
            return  # The nodes of its own graphs are watched.
        elif node.op in ("call_function", "call_method") and node.stack_trace in places:
            node.op, node.target = "call_function", call

    def _watched(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with mode_of_this_thread(self):
            return call(*args, **kwargs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "higher_order":
            return self._higher_order(op, args, kwargs)
        is_seeded = torch.Tag.nondeterministic_seeded in op.tags
        if op.namespace in ("aten", "prim", "prims") and not is_seeded:
            return op(*args, **kwargs)
        if kernel := composite_kernel(op):
            return self._watched(kernel, *args, **kwargs)
        given = named_arguments(op, args, kwargs)
        call = partial(op, *args, **kwargs)
        # A custom op need not declare that it draws. Then only the generators' states tell.
        draws = is_seeded and given.get("dropout_p") != 0 and given.get("training") is not False
        if op.namespace == "aten" and not draws:
            return call()
        if self._awaited is None:
            return self._record(op, given, call, draws)
        if self._awaited and _is_same_call(self._awaited[0], op, given):
            return _replay(self._awaited.popleft(), op, given)
        if draws:
            raise DrawsDiffer(f"{_name(op)} draws in another place or layout than in eager")
        return call()

    def _higher_order(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Gives a checkpointed draw the state from which its backward can draw it again."""
        if op.name() != "run_and_save_rng_state" or not self._awaited:
            return op(*args, **kwargs)
        draw = self._awaited[0]
        result = self.__torch_dispatch__(args[0], (), args[1:], kwargs)
        device = next(x.device for _, x in leaves(result) if isinstance(x, Tensor))
        return draw.states[device].clone(), result

    def _record(self, op: Any, given: Mapping[str, Any], call: Any, draws: bool) -> Any:
        before = _states(given)
        result = call()
        if draws or not all(map(torch.equal, before.values(), _states(given).values())):
            written = _written(op, given)
            returned = next((place for place, x in enumerate(written) if x is result), None)
            kept = tree_map_only(Tensor, _Kept, result), list(map(_Kept, written))
            self._recorded.append(_Draw(_name(op), _described(op, given), *kept, returned, before))
        return result


def _call_region(region: Callable[..., Any], *inputs: Any) -> Any:
    return region(*inputs)


def _states(given: Mapping[str, Any]) -> dict[torch.device, Tensor]:
    """Returns the states of the generators that a call with these arguments may draw from."""
    states = {torch.device("cpu"): torch.get_rng_state()}
    for _, each in leaves(given):
        device = each.device if isinstance(each, Tensor) else each
        if isinstance(device, torch.device) and device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            states[torch.device("cuda", index)] = torch.cuda.get_rng_state(index)
    return states


def _name(op: Any) -> str:
    return re.sub(r"(_|_functional)?(\..*)?$", "", op.name(), count=1)


def _written(op: Any, given: Mapping[str, Any]) -> list[Tensor]:
    values = [given[name] for name in written_arguments(op)]
    return [each for _, each in leaves(values) if isinstance(each, Tensor)]


def _described(op: Any, given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Returns all that decides a call's result, beside the generator."""
    unread = written_arguments(op)
    if _FILLS.fullmatch(_name(op)) and op.name() != "aten::bernoulli":
        unread.append("self")
    found = []
    for name in sorted(given.keys() - _SPELLED_OUT_BY_TRACING):
        for path, each in leaves(given[name], name):
            if not isinstance(each, Tensor):
                found.append((path, each))
                continue
            axes = [
                (n, n > 1 and stride) for n, stride in zip(each.shape, each.stride(), strict=True)
            ]
            found.append((path, (each.dtype, axes, name in unread or _checksum(each))))
            if name == "self" and name in unread and not _fills_in_one_order(op, each):
                found.append((path, op.name()))
    return found


def _fills_in_one_order(op: Any, target: Tensor) -> bool:
    """Tells whether a fill's functional form gives each element the draw that it gets in place."""
    keeps_strides = torch.empty_like(target, device="meta").stride() == target.stride()
    return target.is_contiguous() or (keeps_strides and _name(op) != "aten::bernoulli")


def _checksum(tensor: Tensor) -> int:
    dense = tensor.resolve_conj().resolve_neg().contiguous().cpu()
    return zlib.crc32((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


def _is_same_call(draw: _Draw, op: Any, given: Mapping[str, Any]) -> bool:
    return draw.name == _name(op) and draw.arguments == _described(op, given)


def _replay(draw: _Draw, op: Any, given: Mapping[str, Any]) -> Any:
    written = _written(op, given)
    for target, kept in zip(written, draw.written or [draw.result], strict=False):
        target.copy_(kept.copy())
    if written and draw.returned is not None:
        return written[draw.returned]
    return tree_map_only(_Kept, _Kept.copy, draw.result)
