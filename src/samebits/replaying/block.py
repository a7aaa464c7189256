"""Decides, at each call of a block, whether a graph serves it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..support.torch_private import has_saved_tensor_hooks, hooks_of, in_backward, is_observed
from . import training
from .graphs import Graphs, Scene
from .lane import Lane
from .layout import Unknown, flatten
from .pace import Pace
from .plain import plainly, thread
from .state import Vet

LANES: dict[str, Any] = {"cuda": Lane}  # By the type of device.

_MAX_BYTES = 64 << 20  # Of a block's first argument. No GPU is through with more before the host.


class Replay:
    """What `patch` leaves on a block. It holds no module, and a copy starts with no graph.

    Attributes:
        is_repeatable: Gradients must be summed in one order, whether a graph runs or not.
    """

    def __init__(self, pace: Pace, vet: Vet, *, is_repeatable: bool) -> None:
        self.graphs, self.is_repeatable = Graphs(pace, vet), is_repeatable
        self._pace, self._vet = pace, vet

    def __call__(self, block: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Returns the block's result, or NotImplemented to leave the call to its layer."""
        x = args[0] if args else next(iter(kwargs.values()), None)
        if type(x) is not Tensor or thread.is_plain or x.device.type not in LANES:
            return NotImplemented
        if x.layout != torch.strided or x.nbytes > _MAX_BYTES:
            return NotImplemented
        size, result = (x.shape, torch.is_grad_enabled()), NotImplemented
        pause = self.graphs.pauses.get(size)
        if pause:
            self.graphs.pauses[size] = pause - 1
        is_due = not pause and (pause == 0 or self._pace.host_bound.get(size))
        if is_due or (self.is_repeatable and size[1]):
            result = self._served(block, x.device, size, args, kwargs)
        if result is NotImplemented and (has_begun := LANES[x.device.type].mark(x.device)):
            self._pace.note(id(self), size, has_begun)
        return result

    def _served(
        self,
        block: Any,
        device: torch.device,
        size: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if in_backward() or not (scene := self._scene(block, device, size)):
            return NotImplemented
        if not torch.is_grad_enabled():
            state = self.graphs.state_of(scene)
            if state is None:
                return NotImplemented
            return self.graphs.replayed(scene, state, plainly, args, kwargs)

        tensors = list[Tensor]()
        try:
            structure = flatten((args, kwargs), tensors)
        except Unknown as reason:
            self.graphs.refuse(scene, reason)
            return NotImplemented
        weights = training.trained_in(block)
        trains = bool(weights) or any(x.requires_grad for x in tensors)
        if trains and (hooks_of(block) or not training.is_alone_in_a_checkpoint()):
            self.graphs.refuse(scene, "it needs gradients, and is not checkpointed by itself")
            return NotImplemented
        state = self.graphs.state_of(scene, must_add=trains and self.is_repeatable)
        if state is None:
            return NotImplemented
        if not trains:
            return self.graphs.replayed(scene, state, plainly, args, kwargs)
        run = partial(self._run, block, device, size, [state])
        return training.checkpointed(run, structure, tensors, weights, device.type)

    def _run(
        self,
        block: Any,
        device: torch.device,
        size: Any,
        checked: list[Any],
        function: Callable[..., Any],
        *arguments: Any,
    ) -> Any:
        """Runs half of a training step. The first half finds the block's state `checked`."""
        scene, result = self._scene(block, device, size), NotImplemented
        state = checked.pop() if checked else scene and self.graphs.state_of(scene)
        if scene and state and not (torch.is_grad_enabled() or has_saved_tensor_hooks()):
            result = self.graphs.replayed(scene, state, function, *arguments)
        if result is not NotImplemented:
            return result
        if has_begun := LANES[device.type].mark(device):
            self._pace.note(id(self), size, has_begun)
        return function(block, *arguments)

    def _scene(self, block: Any, device: torch.device, size: Any) -> Scene | None:
        lane = None if is_observed() else LANES[device.type].current(device)
        return lane and Scene(block, lane, device, size, bool(self._pace.host_bound.get(size)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Replay":
        pace = memo.setdefault(id(self._pace), Pace(self._pace.blocks))
        return Replay(pace, self._vet, is_repeatable=self.is_repeatable)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
