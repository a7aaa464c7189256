"""The public functions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ._choice import launch, why_not
from ._graph import in_graph
from ._product import Product, in_torch, loras_of, written

_LEAST_WORK = 2**34  # Multiplications. With fewer, even asking our kernel would slow the host.


class Choice(NamedTuple):
    """Whose kernel computes a product, "samebits" or "torch", and why not ours."""

    kernel: str
    reason: str | None


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    even_if_slower: bool = False,
    **steps: Any,
) -> Tensor:
    """Returns `F.linear(input, weight, bias)`, after the steps that Product describes.

    With `even_if_slower`, our kernel also serves the sizes at which torch is faster.
    """
    if not (steps or even_if_slower) and (
        torch.compiler.is_compiling() or _is_small(input, weight)
    ):
        return functional.linear(input, weight, bias)
    return linears([Product(input, weight, bias, **steps)], even_if_slower=even_if_slower)[0]


def linears(products: Sequence[Product], *, even_if_slower: bool = False) -> list[Tensor]:
    """Returns each product's result, from one launch if our kernel serves them all.

    Every product reads its tensors as they were before any `out` was written.
    """
    if (results := launch(products, even_if_slower=even_if_slower)) is not None:
        return results
    if torch.compiler.is_compiling() and all(map(_is_one_op, products)):
        results = [in_graph(product) for product in products]
    else:
        results = in_torch(products)
    return [written(y, product.out) for y, product in zip(results, products, strict=True)]


def explain(products: Sequence[Product], *, even_if_slower: bool = False) -> Choice:
    """Says whose kernel computes the products. It writes nothing."""
    reasons: list[str] = []
    launch(products, even_if_slower=even_if_slower, reasons=reasons)
    return Choice("torch", reasons[0]) if reasons else Choice("samebits", None)


def serves(x: Tensor) -> bool:
    """Tells at a glance whether our kernel may serve a launch whose first input is `x`."""
    return why_not(x) is None


def _is_small(x: Tensor, weight: Tensor) -> bool:
    return weight.dim() != 2 or x.numel() * weight.shape[0] < _LEAST_WORK


def _is_one_op(product: Product) -> bool:
    loras = max(len(loras_of(side)) for side in (product, product.times or product))
    return loras <= 1 and not torch.is_autocast_enabled(product.input.device.type)
