"""Flattens products into the op's lists, in the order in which arguments.cpp reads them.

Each block of a model comes here several times, so no Python function is called for a product.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import call

from torch import Tensor

from ._ops import ops
from ._product import ACTIVATIONS, Product
from ._torch import BLAS_SETTINGS, first_default

# What cuBLAS picks the kernel of one F.linear by, as _trial.py takes it.
Kind = tuple[Hashable, ...]

# Takes tensors, results, numbers, scalings, even_if_slower and dry. It returns why the kernel does
# not serve them, or else "", and then launches unless `dry`.
MULTIPLY: Callable[..., str] = ops.multiply.default
MAX_LORAS: int = first_default(ops.max_loras.default)

_CODES = {name: code for code, name in enumerate((None, *ACTIVATIONS))}
_NO_STEPS = tuple(map(Product._field_defaults.get, Product._fields[5:]))
TUNE = [0, 8, 6, 1, 0, 3]


def flatten(products: Sequence[Product]) -> tuple[list[Tensor], list[int], list[float], list[Kind]]:
    """Returns the op's tensors, numbers and scalings, and the kind of each F.linear in them."""
    tensors: list[Tensor] = []
    numbers: list[int] = []
    scalings: list[float] = []
    kinds: list[Kind] = []
    settings = tuple(map(call, BLAS_SETTINGS))
    for product in products:
        x, _, _, _, _, activation, times, gate, table, choice, residual, round_once, _ = product
        place = x.get_device(), x.dtype, settings
        tensors.append(x)
        is_sound = times is None or (times.input is x and times[5:] == _NO_STEPS)
        numbers += _CODES.get(activation, -1) if is_sound else -1, times is not None, round_once
        for side in (product,) if times is None else (product, times):
            _, weight, bias, lora, columns = side[:5]
            loras = () if lora is None else lora if isinstance(lora, list) else (lora,)
            numbers += *(columns or (0, weight.shape[0])), bias is not None, len(loras)
            tensors += (weight,) if bias is None else (weight, bias)
            factors = [(x, weight, bias is not None)]
            for down, up, scaling in loras:
                tensors += down, up
                scalings.append(scaling)
                factors.append((down, up, False))
            for a, b, has_bias in factors:
                layouts = a.shape, a.stride(), b.shape, b.stride()
                kinds.append((*place, *layouts, has_bias, b.requires_grad))
        numbers += residual is not None, gate is not None, table is not None, choice is not None
        for tensor in (residual, gate, table, choice):
            if tensor is not None:
                tensors.append(tensor)
    return tensors, numbers + TUNE, scalings, kinds
