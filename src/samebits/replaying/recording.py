"""One call of a function, as a graph that other arguments of the same layout can run through."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..support.torch_private import version_of, without_autocast_cache
from .lane import Lane
from .layout import Layout, Structure, Unknown, flatten, rebuilt


class Recording:
    """It keeps addresses and no tensor, so its memory is free for the lane's other graphs."""

    def __init__(
        self,
        lane: Lane,
        device: torch.device,
        function: Callable[..., Any],
        structure: Structure,
        layout: Layout,
    ) -> None:
        def enqueue() -> None:
            with torch.inference_mode(False):  # So that they count their edits.
                inputs, self._inputs = layout.allocate(device)
            for x, view in zip(inputs, layout.views, strict=True):
                x.requires_grad_(view[-1])
            arguments, versions = rebuilt(structure, iter(inputs)), list(map(version_of, inputs))
            outputs = list[Tensor]()
            self._structure = flatten(function(*arguments), outputs)
            # A caller's edit of a tensor that is returned twice must reach autograd through both.
            distinct = {id(x): x for x in outputs}
            self._order = [list(distinct).index(id(x)) for x in outputs]
            self._results, self._outputs = Layout.of(list(distinct.values()), device)
            if not _storages(inputs).isdisjoint(_storages(outputs)):
                raise Unknown("it returns one of its arguments")
            if flatten(arguments, []) != structure or list(map(version_of, inputs)) != versions:
                raise Unknown("it changes its arguments")

        self._lane, self._device, self._arguments = lane, device, layout
        with without_autocast_cache():
            self._launch = lane.capture(enqueue)

    def __call__(self, addresses: Sequence[int]) -> Any:
        """Runs it on the spans at these addresses. The results are new tensors."""
        tensors, targets = self._results.allocate(self._device)
        given = zip(self._inputs, addresses, self._arguments.spans, strict=True)
        made = zip(targets, self._outputs, self._results.spans, strict=True)
        with self._lane.turn:
            for target, source, (_, size) in given:
                self._lane.copy(target, source, size)
            self._launch()
            for target, source, (_, size) in made:
                self._lane.copy(target, source, size)
        return rebuilt(self._structure, map(tensors.__getitem__, self._order))


def _storages(tensors: Sequence[Tensor]) -> set[int]:
    return {x.untyped_storage().data_ptr() for x in tensors}
