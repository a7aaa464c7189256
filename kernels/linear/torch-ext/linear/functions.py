"""The public functions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ._product import Product, check, in_torch, written


class Choice(NamedTuple):
    """Whose kernel computes a product, "samebits" or "torch", and why not ours."""

    kernel: str
    reason: str | None


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, **steps: Any) -> Tensor:
    """Returns `F.linear(input, weight, bias)`, after the steps that Product describes."""
    return linears([Product(input, weight, bias, **steps)])[0]


def linears(products: Sequence[Product]) -> list[Tensor]:
    """Returns each product's result. Those that our kernel serves share a launch."""
    for product in products:
        check(product)
    return [written(y, each.out) for y, each in zip(in_torch(products), products, strict=True)]


def launch(products: Sequence[Product], *, even_if_slower: bool = False) -> list[Tensor] | None:
    """Returns the results if our kernel serves all the products, and else does nothing."""
    return None


def explain(products: Sequence[Product], *, even_if_slower: bool = False) -> Choice:
    """Says whose kernel computes the products."""
    return Choice("torch", "our kernel needs a Hopper GPU")
