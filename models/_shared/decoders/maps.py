"""The feature maps between two steps, with the sums that the next kernel will make on its way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._maps import biased
from .layouts import Layout


@dataclass
class Maps:
    """Stands for `(values + bias) + residual`, of which the residual may have a bias too.

    Steps change it in place, so that memory is free as soon as they are done with it, whoever still
    holds this object.

    Attributes:
        values: (N, C, ...) in any layout.
        layout: The one that the sum has in the stock model.
        is_stock: `values` is the stock model's very tensor, which others may hold too.
    """

    values: Tensor
    layout: Layout
    bias: Tensor | None = None
    residual: "Maps | None" = None
    is_stock: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> "Maps":
        return cls(tensor, Layout.of(tensor), is_stock=True)

    @property
    def terms(self) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
        """Returns the values, the bias, the residual's values and its bias."""
        if self.residual is None:
            return self.values, self.bias, None, None
        return self.values, self.bias, self.residual.values, self.residual.bias

    @property
    def is_summed(self) -> bool:
        return self.bias is None and self.residual is None

    @property
    def is_regular(self) -> bool:
        """Tells whether `layout` says all. It does not for a slice, or where autograd records."""
        values = self.values
        if not self.is_stock:
            return True
        if values.requires_grad and torch.is_grad_enabled():  # A hook may have brought that in.
            return False
        axes = zip(
            values.shape, values.stride(), self.layout.strides_for(values.shape), strict=True
        )
        is_dense = all(size == 1 or own == dense for size, own, dense in axes)
        return is_dense and type(values) is Tensor and not values.storage_offset()

    def become(self, total: Tensor) -> None:
        self.values, self.bias, self.residual, self.is_stock = total, None, None, False

    def release(self) -> None:
        self.become(self.values.new_empty(0))

    def summed(self) -> Tensor:
        """Makes the sums in torch's own ops."""
        if self.bias is not None:
            self.values = biased(self.values, self.bias)
            self.bias = None
        if self.residual is not None:
            self.become(self.values + self.residual.summed())
        return self.values

    def as_stock(self) -> Tensor:
        """Returns the tensor that the stock model has here, with its strides."""
        if not self.is_stock:
            self.values, self.is_stock = self.layout.applied_to(self.summed()), True
        return self.values

    def plus(self, residual: "Maps", layout: Layout) -> "Maps":
        """Adds maps that no one else will use. `layout` is that of the stock model's sum."""
        if not residual.values.numel():  # The convolution has added it.
            return Maps(self.values, layout)
        for each in (self, residual):
            if each.residual is not None:
                each.summed()
        moved = Maps(residual.values, residual.layout, residual.bias, None, residual.is_stock)
        total = Maps(self.values, layout, self.bias, moved)
        self.release()
        residual.release()
        return total


def called(module: Callable[..., Tensor], x: Maps, *args: Any, **kwargs: Any) -> Maps:
    """Calls a module as the stock model does."""
    return Maps.of(module(x.as_stock(), *args, **kwargs))
