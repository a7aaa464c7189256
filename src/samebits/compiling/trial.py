"""Runs a graph so that nothing comes of it but a copy of its results."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..measuring.values import copy_of, unlike
from ..support.nested import leaves
from ..support.torch_private import has_saved_tensor_hooks


def trial(
    graph: Callable[..., Any], inputs: Sequence[Any], mutated: Collection[int]
) -> dict[str, Any]:
    """Its outputs, the inputs that it writes to, and the random generators' states afterwards.

    `mutated` has the places of those inputs.
    """
    copies = {place: _copy(inputs[place]) for place in mutated}
    gpus = sorted({x.device.index for x in inputs if isinstance(x, Tensor) and x.is_cuda})
    gpus = gpus or ([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])
    with _without_trace(gpus):
        outputs = graph(*(copies.get(place, each) for place, each in enumerate(inputs)))
        states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    found = {"output": list(outputs), "input": copies, "the state of random generator": states}
    return {path: leaf for name, part in found.items() for path, leaf in leaves(part, name)}


def overlap(inputs: Sequence[Any], mutated: Collection[int]) -> bool:
    """Whether one that is written shares its memory with another."""
    memories = [id(each.untyped_storage()) if isinstance(each, Tensor) else 0 for each in inputs]
    return any(memories.count(memories[place]) > 1 for place in mutated)


def first_unlike(ours: Mapping[str, Any], eagers: Mapping[str, Any]) -> str | None:
    """Strides count too, since eager code that comes next picks its kernels by them."""
    with torch.no_grad():
        for name, expected in eagers.items():
            actual = ours[name]
            if not isinstance(expected, Tensor):
                if actual != expected and expected == expected:
                    return f"{name} is {actual}, and not {expected}"
            elif count := unlike(actual, expected):
                return f"{count:,} of {expected.numel():,} elements of {name} differ"
            elif _strides(actual) != _strides(expected):
                return f"{name} has strides {actual.stride()}, and not {expected.stride()}"
    return None


def _strides(tensor: Tensor) -> list[int]:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in axes if size > 1 and tensor.numel()]


def _copy(tensor: Tensor) -> Tensor:
    copy = copy_of(tensor.detach()).requires_grad_(tensor.requires_grad)
    return copy if tensor.is_leaf else copy.clone()  # Autograd lets nothing write to a leaf.


@contextmanager
def _without_trace(gpus: list[int]) -> Iterator[None]:
    """A checkpoint around it counts the tensors that are saved for the backward."""
    saving_nothing = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda none: none)
    with (
        torch.random.fork_rng(gpus),
        torch.set_grad_enabled(torch.is_grad_enabled()),
        saving_nothing if has_saved_tensor_hooks() else nullcontext(),
    ):
        yield
