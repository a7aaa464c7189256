"""Follows the first call of each kind op by op, to learn the memory that it needs.

Weights leave the device as the activations grow. So nothing has to be known of a model, and an op
that runs out of memory is simply run again, which a whole forward with a cache could not be.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..support.torch_private import (
    STOCK_LINEAR,
    TorchDispatchMode,
    in_parts,
    is_wrapper,
    tree_leaves,
)
from .dataflow import Dataflow
from .tables import Use
from .tensor import Placed, linear
from .weight import is_out_of_memory

_LEAST_STEP = 2**28


@dataclass
class Need:
    """What one kind of call takes of the device, beside weights.

    Attributes:
        peak: Of the tensors that it makes.
        largest: The size of one of those.
        total: Of all that it ever makes.
        hidden: What it has proved to need beyond those, by running out of memory.
    """

    peak: int = 0
    largest: int = 0
    total: int = 0
    hidden: int = 0

    def with_margins(self) -> int:
        """Adds a quarter for gaps, and room for cuDNN to lay an input and a result out anew.

        Short of that room, torch would silently take a convolution with other bytes.
        """
        return self.peak + self.peak // 4 + 2 * self.largest + self.hidden

    def grow_hidden(self) -> None:
        self.hidden += max(self.hidden, self.largest, _LEAST_STEP)


class Watch(TorchDispatchMode):
    """Fills in a `Need`.

    Args:
        make_room: Takes the bytes to keep free of weights, and tells whether any had to leave.
    """

    def __init__(
        self,
        need: Need,
        device: torch.device,
        make_room: Callable[[int], bool],
        dataflow: Dataflow | None,
    ) -> None:
        super().__init__()
        self.uses: dict[Placed, set[Use]] = defaultdict(set)
        self._need, self._device, self._make_room = need, device, make_room
        self._dataflow, self._live, self._room, self._is_inside = dataflow, 0, 0, False
        self._storages: dict[int, weakref.ref[Any]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def linear(self, x: Tensor, parameter: Placed, bias: Tensor | None) -> Tensor:
        out: Tensor = self._run(STOCK_LINEAR, linear, (x, parameter, bias), {})
        if self._dataflow and isinstance(parameter, torch.nn.Parameter):
            self.uses[parameter].add(Use(self._dataflow.node_of(x), x.nbytes, out.nbytes))
        return out

    def lends(self, x: Tensor, parameter: Placed) -> bool:
        if self._dataflow and self._dataflow.node_of(x):
            return False
        self.uses[parameter].add(Use(None, x.nbytes, 0))
        return True

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(op, in_parts(op) or op, args, kwargs or {})

    def _run(self, op: Any, compute: Any, args: Any, kwargs: Any) -> Any:
        if self._is_inside:
            return compute(*args, **kwargs)
        self._is_inside = True
        try:
            out = self._with_retries(lambda: compute(*args, **kwargs))
            operands = _tensors((args, kwargs))
            if self._dataflow:
                self._dataflow.record(op, args, kwargs, operands, out)
            self._count(_tensors(out), operands)
            self._keep_room()
            return out
        finally:
            self._is_inside = False

    def _with_retries(self, compute: Callable[[], Any]) -> Any:
        while True:
            try:
                return compute()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._evict_more()):
                    raise

    def _evict_more(self) -> bool:
        hidden = self._need.hidden
        for _ in range(12):  # It doubles, up to a terabyte.
            self._need.grow_hidden()
            if self._keep_room():
                return True
        self._need.hidden = hidden
        return False

    def _count(self, results: list[Tensor], operands: list[Tensor]) -> None:
        given = {id(each.untyped_storage()) for each in operands if self._has_memory(each)}
        for storage in (each.untyped_storage() for each in results if self._has_memory(each)):
            if (key := id(storage)) not in given and key not in self._storages:
                size, need = storage.nbytes(), self._need
                self._storages[key] = weakref.ref(storage, self._on_free(key, size))
                self._live, need.total = self._live + size, need.total + size
                need.peak, need.largest = max(need.peak, self._live), max(need.largest, size)

    def _on_free(self, key: int, size: int) -> Callable[[object], None]:
        watch = weakref.ref(self)

        def forget(_: object) -> None:
            if alive := watch():
                alive._live -= size
                del alive._storages[key]

        return forget

    def _has_memory(self, tensor: Tensor) -> bool:
        is_dense = tensor.layout == torch.strided and not is_wrapper(tensor)
        return is_dense and tensor.device == self._device

    def _keep_room(self) -> bool:
        """Leaves room for a next result of four times the largest, as an MLP or a scaling makes."""
        wanted = self._need.with_margins() + 2 * self._need.largest
        if wanted <= self._room:
            return False
        self._room = wanted
        return self._make_room(wanted)


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]
