"""Records each call of each module: its inputs, weights, settings and outputs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..contract.interface import Wrapper
from ..formats.trace import PIPELINE, TRAINABLE, weight_name
from ..patching.batches import is_batch_invariant
from ..patching.forward_wrappers import temporarily_wrapped, wrappers_of
from ..patching.target import Target
from ..placing.tensor import Placed, value_of
from ..support.intercept import Around, intercepted
from ..support.nested import leaves
from ..support.torch_private import COMPILED_CALL, in_backward
from . import pipelines, settings
from .gradients import Gradients
from .log import Log, LoggedCall, Settings
from .tree import Node, named_arguments, nodes_of, positional_names
from .values import Digests, Pending, is_readable, parts_of

_NO_RESULT = {"output": Pending("error", (), None)}  # What a call keeps if it raises.


@contextmanager
def recording(model: Any, digest: Callable[[Tensor], Tensor]) -> Iterator[Log]:
    """Records the calls of a model's modules, or of a pipeline and its models' modules."""
    target = Target.of(model)
    nodes = [node for root in nodes_of(target) for node in root.called()]
    log = Log({}, Digests(digest))
    recorder = _Recorder(log)
    with ExitStack() as stack:
        stack.callback(lambda: log.environment.update(settings.environment(nodes)))
        stack.callback(recorder.gradients.stop)
        for node in nodes:
            stack.enter_context(_watched(node.module, partial(recorder.around, node)))
        if target.is_pipeline and callable(model):
            stack.enter_context(pipelines.watched(model, partial(recorder.around_pipeline, model)))
        yield log


def _watched(module: Any, around: Around) -> AbstractContextManager[None]:
    """Has `around` make each call. Under batch_invariant, each sample is one."""
    if is_batch_invariant(module) and not getattr(module, COMPILED_CALL):
        return temporarily_wrapped(module, (*wrappers_of(module), _EachSample(around)))
    return intercepted(module, around)


@dataclass(frozen=True)
class _EachSample(Wrapper):
    around: Around | None

    def __call__(
        self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if torch.compiler.is_compiling() or self.around is None:
            return forward(*args, **kwargs)
        return self.around(forward, args, kwargs)

    def __deepcopy__(self, memo: object) -> "_EachSample":
        """Returns a step that records nothing, since a copy of the model is not being traced."""
        return _EachSample(None)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.call: LoggedCall | None = None
        self.weighed: set[Node] = set()  # In this call of the model.


class _Recorder:
    def __init__(self, log: Log) -> None:
        self.log, self.gradients = log, Gradients(log)
        self._thread = _Thread()
        self._settings: dict[Settings, Settings] = {}

    def around(
        self, node: Node, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        parent = self._thread.call
        if parent and parent.module == node.name:  # Inside its wrapper, which is recorded.
            return run(*args, **kwargs)
        call = self._begin(node, parent, named_arguments(node.positional, args, kwargs))
        self._thread.call = call
        try:
            result = run(*args, **kwargs)
        finally:
            self._thread.call = parent
        call.outputs = self._digests(dict(parts_of(result, "output")))
        if torch.is_grad_enabled():
            self.gradients.watch_outputs(call, _tensors(dict(leaves(result, "output"))))
        return result

    def around_pipeline(
        self, pipeline: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Records the call after those of its models, each of which stays an outermost call."""
        inputs = named_arguments(positional_names(type(pipeline).__call__), args, kwargs)
        now = tuple(settings.of_pipeline(pipeline).items())
        call = LoggedCall(PIPELINE, None, now, {}, self._digests(inputs), False, dict(_NO_RESULT))
        try:
            result = run(*args, **kwargs)
            call.outputs = self._digests(dict(parts_of(result, "output")))
        finally:
            self.log.calls.append(call)
        return result

    def _begin(self, node: Node, parent: LoggedCall | None, inputs: dict[str, Any]) -> LoggedCall:
        tensors = _tensors(inputs).values()
        if torch.is_grad_enabled():
            self.gradients.claim(tensors, parent)
        device = next((tensor.device.type for tensor in tensors), None)
        now = tuple(settings.of_call(node, device, dict(parent.settings if parent else ())).items())
        call = LoggedCall(
            node.name,
            parent,
            self._settings.setdefault(now, now),
            parent.weights if parent else {},
            self._digests(inputs),
            is_recomputed=parent.is_recomputed if parent else in_backward(),
        )
        if parent:
            parent.has_children = True
        else:
            self._thread.weighed.clear()
        if not call.is_recomputed:  # A recomputation may stop early.
            call.outputs.update(_NO_RESULT)
            self._weigh(node, call.weights)
            if not parent and torch.is_grad_enabled():
                self.gradients.watch_inputs(call, _tensors(inputs))
        self.log.calls.append(call)
        return call

    def _weigh(self, node: Node, weights: dict[str, Pending]) -> bool:
        """Digests the parameters and buffers in and below a module. Returns whether all were there.

        Offloading and FSDP bring weights in for a call, so the others get their turn further down.
        """
        if node in self._thread.weighed:
            return True
        module, is_offloaded = node.module, node.brings_weights
        whole = not is_offloaded
        own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        for key, tensor in own:
            name, is_placed = weight_name(node.name, key), isinstance(tensor, Placed)
            if is_offloaded or not (is_placed or is_readable(tensor)):
                whole = False
                weights.setdefault(name, Pending(TRAINABLE * tensor.requires_grad, (), None))
            elif name not in weights or weights[name].digests is None:
                weights[name] = self.log.digests.of(value_of(tensor), whole=True)
                self.gradients.watch_weight(name, tensor)
        for child in () if is_offloaded else node.children:
            whole &= self._weigh(child, weights)
        if whole:
            self._thread.weighed.add(node)
        return whole

    def _digests(self, named: Mapping[str, Any]) -> dict[str, Pending]:
        return {name: self.log.digests.of(each) for name, each in named.items() if each is not None}


def _tensors(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in named.items() if isinstance(value, Tensor)}
