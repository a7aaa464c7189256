"""Runs a graph so that nothing comes of it but a copy of its results."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..measuring.values import copy_of, unlike
from ..support.nested import leaves


def trial(
    graph: Callable[..., Any], inputs: Sequence[Any], mutated: Collection[int] | None
) -> dict[str, Any]:
    """Its outputs, the inputs that it writes to, and the random generators' states afterwards.

    `mutated` has the places of those inputs. With None, any may be one.
    """
    tensors = {place: each for place, each in enumerate(inputs) if isinstance(each, Tensor)}
    copies = _copies(tensors, tensors if mutated is None else mutated)
    gpus = sorted({each.device.index for each in tensors.values() if each.is_cuda})
    gpus = gpus or ([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])
    with _without_trace(gpus):
        outputs = graph(*(copies.get(place, each) for place, each in enumerate(inputs)))
        states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    found = {"output": list(outputs), "input": copies, "the state of random generator": states}
    return {path: leaf for name, part in found.items() for path, leaf in leaves(part, name)}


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


def _copies(tensors: Mapping[int, Tensor], places: Collection[int]) -> dict[int, Tensor]:
    """Of those, and of any others that share their memory, as the copies then do."""
    if not places:
        return {}
    written = {tensors[place].untyped_storage().data_ptr() for place in places}
    chosen = {
        i: each for i, each in tensors.items() if each.untyped_storage().data_ptr() in written
    }
    copies = copy_of({place: each.detach() for place, each in chosen.items()})
    for place, each in chosen.items():
        if each.requires_grad:
            copies[place].requires_grad_()
            if not each.is_leaf:  # Autograd lets nothing write to a leaf.
                copies[place] = copies[place].clone()
    return copies


@contextmanager
def _without_trace(gpus: list[int]) -> Iterator[None]:
    """It saves nothing for a backward, which a checkpoint around it would count."""
    with (
        torch.random.fork_rng(gpus),
        torch.set_grad_enabled(torch.is_grad_enabled()),
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda none: none),
    ):
        yield
