"""Runs a graph so that nothing comes of it but a copy of its results."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..measuring.values import copy_of, unlike
from ..support.nested import leaves
from ..support.torch_private import has_saved_tensor_hooks, is_wrapper, suggest_memory_format
from .draws import Draws

FLOATS = torch.bfloat16, torch.float16, torch.float32, torch.float64


class Trial:
    """Runs on one call's inputs. Each gives its outputs and the inputs that it wrote, by path.

    Args:
        mutated: The places of the inputs that the graph writes to. Each run gets copies of them.
    """

    def __init__(self, inputs: Sequence[Any], mutated: Collection[int], draws: Draws) -> None:
        self.inputs, self._mutated, self._draws = inputs, mutated, draws

    def eager(self, graph: GraphModule) -> dict[str, Any]:
        return self._run(partial(self._draws.eager, graph))

    def compiled(self, call: Callable[..., Any]) -> dict[str, Any]:
        return self._run(partial(self._draws.compiled, call))

    def _run(self, call: Callable[..., Any]) -> dict[str, Any]:
        copies = {place: _copy(self.inputs[place]) for place in self._mutated}
        # A checkpoint around the graph counts the tensors that are saved for the backward.
        saving_nothing = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda x: x)
        with (
            torch.set_grad_enabled(torch.is_grad_enabled()),
            saving_nothing if has_saved_tensor_hooks() else nullcontext(),
        ):
            outputs = call(*(copies.get(place, each) for place, each in enumerate(self.inputs)))
        return dict([*leaves(list(outputs), "output"), *leaves(copies, "input")])


def with_noise(inputs: Sequence[Any]) -> list[Any] | None:
    """Returns the inputs with noise for each blank one, or None if there is none.

    Models are often warmed up on zeros or ones, on which any two kernels agree.
    """
    noisy = [
        _noise_like(each, seed) if _is_blank(each) else each for seed, each in enumerate(inputs)
    ]
    return noisy if any(map(operator.is_not, noisy, inputs)) else None


def _is_blank(x: Any) -> bool:
    if type(x) is not Tensor or x.layout != torch.strided or x.is_meta or is_wrapper(x):
        return False
    return x.dtype in FLOATS and x.numel() > 1 and bool(x.detach().min() == x.detach().max())


def _noise_like(blank: Tensor, seed: int) -> Tensor:
    """Returns values between 0 and the blank's, or 1, which stay valid as a weight or an index."""
    count = blank.untyped_storage().nbytes() // blank.element_size()
    generator = torch.Generator(blank.device).manual_seed(seed)
    memory = blank.new_empty(count).uniform_(0, 0.99, generator=generator)
    memory *= float(blank.detach().max()) or 1
    noise = memory.as_strided(blank.shape, blank.stride(), blank.storage_offset())
    noise = noise.detach().requires_grad_(blank.requires_grad)
    return noise if blank.is_leaf else noise.view_as(noise)


def first_unlike(ours: Mapping[str, Any], eagers: Mapping[str, Any]) -> str | None:
    """Describes the first difference. Strides count, since later code picks kernels by them."""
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


def _strides(tensor: Tensor) -> object:
    """Returns those that matter. That of an axis of size 1 does where it makes it channels-last."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [stride for size, stride in axes if size > 1]
    return (strides, suggest_memory_format(tensor)) if tensor.numel() else None


def _copy(tensor: Tensor) -> Tensor:
    copy = copy_of(tensor.detach()).requires_grad_(tensor.requires_grad)
    return copy if tensor.is_leaf else copy.clone()  # Autograd lets nothing write to a leaf.
