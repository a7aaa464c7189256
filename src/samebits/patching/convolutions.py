"""Decides when the convolution op may hold its trials, and tells `place` of each.

The op's first plan of a kind is a trial, which costs more than the plan saves in one call. It runs
torch's convolution where no dispatch mode can see it. Short of memory, torch would silently take
one with other bytes there, and keep that.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import partial
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..contract.guards import also_refusing
from ..contract.interface import Call, Layer
from ..hosts.torch_settings import kernel_settings

Listener = Callable[[Hashable, int], None]  # Takes the kind, and the bytes that its trial needs.
LISTENER: ContextVar[Listener | None] = ContextVar("samebits_convolutions", default=None)

_COPIES = 4  # The most that a trial holds of each tensor, with those in cuDNN's workspace.
_OP = "convolution"
_NOT_YET = ((_OP, True, "this size may not come again"),)
_TRIED_AT_ONCE, _MOST_SIZES = 2, 1024

_sizes: WeakKeyDictionary[Any, set[Hashable]] = WeakKeyDictionary()  # That each module has seen.


def forward_of(layer: Layer) -> Callable[..., Any]:
    """Returns the layer's forward. A whole network's gets the op only for sizes that may last.

    A U-Net's block gets it at once, since the next step has the same size.
    """
    anywhere = (part for name, part in layer.parts.items() if name.startswith("*"))
    is_network = any(fusion.op == _OP for part in anywhere for fusion in part.fusions)
    return partial(_sparing_trials, layer.forward) if is_network else layer.forward


def _sparing_trials(forward: Any, module: Any, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """Trusts a module's first sizes, and any other at its second call.

    `place` takes a size's peak from its first call, so there all are trusted.
    """
    x = args[0] if args else next(iter(kwargs.values()), None)
    if not torch.compiler.is_compiling() and type(x) is Tensor and not LISTENER.get():
        seen = _sizes.setdefault(module, set())
        if x.shape not in seen and len(seen) >= _TRIED_AT_ONCE:
            call = also_refusing(call, _NOT_YET)
        if len(seen) >= _MOST_SIZES:
            seen.clear()
        seen.add(x.shape)
    return forward(module, call, *args, **kwargs)


def announce(
    shape: Sequence[int],
    strides: Sequence[int],
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    zeros: Sequence[int],
) -> None:
    if listener := LISTENER.get():
        sizes = map(tuple, (shape, strides, weight.shape, stride, padding, zeros))
        kind = *sizes, weight.dtype, *kernel_settings(weight.device.type).values()
        listener(kind, _COPIES * _elements(shape, weight, stride, zeros) * weight.itemsize)


def _elements(
    shape: Sequence[int], weight: Tensor, stride: Sequence[int], zeros: Sequence[int]
) -> int:
    """Counts those of the padded input, the weight, and at least the result."""
    samples, channels, *sides = shape
    places = prod(n + sum(zeros[2 * i : 2 * i + 2]) for i, n in enumerate(reversed(sides)))
    return samples * places * (channels + -(-weight.shape[0] // prod(stride))) + weight.numel()
