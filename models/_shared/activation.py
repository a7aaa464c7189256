"""An activation, its product with a value, and a concatenation after an attention's output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .interface import Call, Fusion
from .tensors import why_not_op

_HOME = "torch.nn.modules.activation"


@dataclass(frozen=True)
class Activation:
    """A class of activations, as a part of a layer. `formula` is what the op calls it."""

    kind: str | None
    formula: str
    kernels: tuple[str, ...]
    op: str = "gated-activation"

    @property
    def fusions(self) -> tuple[Fusion, ...]:
        return (Fusion(self.op, self.kernels),)

    def may_skip(self, call: Call, module: Any) -> bool:
        """Tells whether the module, if there is one, does nothing but this formula."""
        if call.unskippable and module in call.unskippable:
            return False
        own = {} if module is None else module.__dict__
        return own.get("approximate", "tanh") == "tanh" and not own.get("inplace")

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor, *more: Tensor) -> str | None:
        if not self.may_skip(call, module):
            return call.unskippable.get(module, "it is of another kind")
        return why_not_op(call, self.op, x, *more)

    def __call__(
        self, call: Call, module: Any, x: Tensor, value: Tensor | None, prefix: Tensor | None = None
    ) -> Any:
        """Returns `torch.cat([prefix, module(x) * value], -1)`, without the parts that are None.

        `module` is None where the model calls torch's SiLU function.
        """
        op, others = call.ops[self.op], [each for each in (value, prefix) if each is not None]
        fits = x.dim() == 3 and x.shape[2] % op.COLUMNS == 0 and x.stride(2) == 1
        fits = fits and (value is None or value.shape == x.shape)
        if fits and prefix is not None:
            fits = prefix.shape[:-1] == x.shape[:2] and prefix.shape[2] % op.COLUMNS == 0
        if fits and not self.why_not(call, None, module, x, *others):
            return op.gated_activation(x, value, activation=self.formula, prefix=prefix)
        out = functional.silu(x) if module is None else module(x)
        out = out if value is None else out * value
        return out if prefix is None else torch.cat([prefix, out], dim=-1)


SILU = Activation(f"{_HOME}:SiLU", "silu", ("silu", "mul.Tensor"))
GELU = Activation(f"{_HOME}:GELU", "gelu_tanh", ("gelu",))
