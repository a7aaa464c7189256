"""Watches the backward through hooks on the graph that autograd has built anyway.

A module's backward hook would add nodes to that graph, and so change the order in which gradients
are summed. Here each node is given to the call whose own code made it. What goes from one call's
node to another's is what that call passed back.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .log import Log, LoggedCall, LoggedGradient
from .values import is_readable


@dataclass(frozen=True)
class _Mark:
    """On a node. `sources` has, for each of its results, the calls that use it."""

    owner: LoggedCall | None
    sources: dict[int, list[LoggedCall]] = field(default_factory=lambda: defaultdict(list))


class Gradients:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._key = object()  # A graph may outlive this run, and meet another.
        self._hooks: list[RemovableHandle] = []
        self._weights: dict[int, Tensor] = {}
        self._reached: dict[str, LoggedCall] = {}  # By module, its latest call in the backward.

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._weights.clear()

    def claim(self, tensors: Iterable[Tensor], owner: LoggedCall | None) -> None:
        """Gives `owner` the nodes that lead to these tensors and are nobody's yet.

        None stands for the code around the model, whose graph is not followed.
        """
        waiting = [tensor.grad_fn for tensor in tensors]
        waiting = [node for node in waiting if node is not None and self._mark(node, owner)]
        while owner and waiting:
            node: Any = waiting.pop()
            leaving = {}
            for slot, (target, result) in enumerate(node.next_functions):
                leaf = getattr(target, "variable", None)
                if target is None or isinstance(leaf, nn.Parameter):
                    continue
                if self._mark(target, owner if leaf is None else None) and leaf is None:
                    waiting.append(target)
                if (mark := target.metadata[self._key]).owner is not owner:
                    mark.sources[result].append(owner)
                    leaving[slot] = f"{owner.edges} {node.name()}"
                    owner.edges += 1
            if leaving:
                self._hooks.append(node.register_hook(partial(self._passed, owner, leaving)))

    def watch_outputs(self, call: LoggedCall, outputs: Mapping[str, Tensor]) -> None:
        self.claim(outputs.values(), call)
        for name, tensor in outputs.items():
            if tensor.grad_fn is not None:
                sources = tensor.grad_fn.metadata[self._key].sources[tensor.output_nr]  # type: ignore[index]
                self._hooks.append(tensor.register_hook(partial(self._output, call, name, sources)))

    def watch_inputs(self, call: LoggedCall, inputs: Mapping[str, Tensor]) -> None:
        """Records what leaves the model, which no other module's gradient would show."""
        for name, tensor in inputs.items():
            if tensor.requires_grad and is_readable(tensor):
                self._hooks.append(tensor.register_hook(partial(self._input, call, name)))

    def watch_weight(self, name: str, weight: Tensor) -> None:
        if weight.requires_grad and id(weight) not in self._weights:
            self._weights[id(weight)] = weight
            self._hooks.append(weight.register_hook(partial(self._weight, name)))

    def _mark(self, node: Any, owner: LoggedCall | None) -> bool:
        """Gives the node to `owner` if it is nobody's, and returns whether it was."""
        if self._key in node.metadata:
            return False
        node.metadata[self._key] = _Mark(owner)
        return True

    def _output(
        self, call: LoggedCall, name: str, sources: list[LoggedCall], grad: Tensor | None
    ) -> None:
        self._reached[call.module] = call
        if grad is not None:
            value = self._log.digests.of(grad)
            self._log.gradients.append(LoggedGradient(call, "output", name, value, tuple(sources)))

    def _input(self, call: LoggedCall, name: str, grad: Tensor | None) -> None:
        if grad is not None:
            value = self._log.digests.of(grad, whole=True)
            self._log.gradients.append(LoggedGradient(call, "input", name, value))

    def _passed(
        self, call: LoggedCall, leaving: Mapping[int, str], grads: Any, incoming: object
    ) -> None:
        # The one gradient of a leaf module means the same, whatever ops computed it.
        is_sole = call.edges == 1 and not call.has_children
        for slot, name in leaving.items():
            if grads[slot] is not None:
                value = self._log.digests.of(grads[slot])
                self._log.gradients.append(
                    LoggedGradient(call, "passed", "input" if is_sole else name, value)
                )

    def _weight(self, name: str, grad: Tensor | None) -> None:
        module = name
        while module and module not in self._reached:
            module = module.rpartition(".")[0]
        if grad is not None and (call := self._reached.get(module)):
            value = self._log.digests.of(grad, whole=True)
            self._log.gradients.append(LoggedGradient(call, "weight", name, value))
