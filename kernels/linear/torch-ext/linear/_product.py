"""What a product is, and its definition in torch's own ops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ._checks import unknown_option

# In the order of the kernel's Activation, after its kNone.
_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
}
ACTIVATIONS = tuple(_FORMULAS)


class Lora(NamedTuple):
    """The term `F.linear(down, weight) * scaling`. In peft, `down` is `lora_A(x)`."""

    down: Tensor
    weight: Tensor
    scaling: float = 1.0


class Product(NamedTuple):
    """`F.linear(input, weight, bias)`, and then each step that is given, in this order.

    Attributes:
        lora: One, or several. Each is added in turn, and the sum cast to the product's dtype.
        columns: (start, stop). Only these columns go on.
        activation: One of ACTIVATIONS.
        times: A factor. It is a product of the same input, with no step after `columns`.
        gate: A factor that broadcasts, such as (B, 1, N) or (B, S, N). It needs a residual.
        table: (N,), which is added to the gate first.
        choice: (B, S) or (1, S) of bool. The gate is then (B, 2, N), and a row takes the second
            vector where this is true.
        residual: Added last.
        round_once: Compute the gate and the residual in float32, and round only the result.
        out: Where to write the result, such as a slice of a wider tensor.
    """

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    lora: Lora | Sequence[Lora] | None = None
    columns: tuple[int, int] | None = None
    activation: str | None = None
    times: "Product | None" = None
    gate: Tensor | None = None
    table: Tensor | None = None
    choice: Tensor | None = None
    residual: Tensor | None = None
    round_once: bool = False
    out: Tensor | None = None


def width_of(product: Product) -> int:
    columns = product.columns
    return product.weight.shape[0] if columns is None else columns[1] - columns[0]


def loras_of(product: Product) -> Sequence[Lora]:
    lora: Any = product.lora or ()
    loras: Sequence[Lora] = (lora,) if lora and isinstance(lora[0], Tensor) else lora
    return loras


def check(products: Sequence[Product]) -> None:
    """Raises for steps that make no sense together. torch checks the tensors."""
    for product in products:
        x, _, _, _, _, activation, times, gate, table, choice, residual, round_once, _ = product
        if activation is not None and activation not in _FORMULAS:
            raise unknown_option("linear", "activation", activation, ACTIVATIONS)
        if gate is None and (table is not None or choice is not None or round_once):
            raise ValueError("linear: gate is None; table, choice and round_once need one")
        if gate is not None and residual is None:
            raise ValueError("linear: residual is None; a gate needs one")
        if gate is not None and choice is not None and gate.shape[1:-1] != (2,):
            raise ValueError(f"linear: gate is {_described(gate)}; a choice needs (B, 2, N)")
        if times is not None:
            if not isinstance(times, Product):
                raise TypeError(f"linear: times is a {type(times).__name__}; expected a Product")
            if times.input is not x:
                raise ValueError("linear: times has another input; expected the same tensor")
            for step in times[5:]:
                if step is not None and step is not False:
                    raise ValueError("linear: times has a step after columns; expected none")
        for side in (product,) if times is None else (product, times):
            if side.columns and not 0 <= side.columns[0] <= side.columns[1] <= side.weight.size(0):
                raise ValueError(
                    f"linear: columns is {side.columns}; expected a range in {len(side.weight)}"
                )


def in_torch(products: Sequence[Product]) -> list[Tensor]:
    """Computes the results, and leaves `out` alone. Columns of one product share it."""
    wholes: list[tuple[Product, Tensor]] = []

    def columns_of(product: Product) -> Tensor:
        if product.columns is None:
            return _whole(product)
        y = next((y for other, y in wholes if is_same_whole(product, other)), None)
        if y is None:
            wholes.append((product, y := _whole(product)))
        return y[..., product.columns[0] : product.columns[1]]

    results = []
    for product in products:
        y = columns_of(product)
        if product.activation is not None:
            y = _FORMULAS[product.activation](y)
        if product.times is not None:
            y = y * columns_of(product.times)
        results.append(y if product.residual is None else _added(product, product.residual, y))
    return results


def written(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ValueError(f"linear: out is {_described(out)}; expected {_described(result)}")
    return out.copy_(result)


def _whole(product: Product) -> Tensor:
    y = functional.linear(product.input, product.weight, product.bias)
    dtype = y.dtype
    for down, weight, scaling in loras_of(product):
        y = y + functional.linear(down, weight) * scaling
    return y.to(dtype)


def is_same_whole(a: Product, b: Product) -> bool:
    """Tells whether the two are columns of one product."""
    ours, theirs = loras_of(a), loras_of(b)
    if a.columns is None or b.columns is None or len(ours) != len(theirs):
        return False
    if any(x is not y for x, y in zip(a[:3], b[:3], strict=True)):
        return False
    pairs = zip(ours, theirs, strict=True)
    return all(x[0] is y[0] and x[1] is y[1] and x[2] == y[2] for x, y in pairs)


def _added(product: Product, residual: Tensor, y: Tensor) -> Tensor:
    gate, dtype = product.gate, residual.dtype
    if gate is None:
        return residual + y
    if product.round_once:
        residual, gate = residual.float(), gate.float()
    gate = gate if product.table is None else product.table + gate
    if product.choice is not None:
        gate = torch.where(product.choice[..., None], gate[:, 1:], gate[:, :1])
    total = residual + gate * y
    return total.to(dtype) if product.round_once else total


def _described(tensor: Tensor) -> str:
    return f"{tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}"
