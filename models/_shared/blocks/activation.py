"""An activation, its product with a value, and a concatenation after an attention's output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._family import Fusion, Plan
from .._family.guards import against_skipping, against_tensors
from .._family.stock_code import SILU as SILU_CODE
from .ops import COLUMNS, function_of

_gated_activation = function_of("gated-activation")


@dataclass(frozen=True)
class Activation:
    """`kind` is what gated-activation calls it, and `code` what that op then skips."""

    kind: str
    module: type[nn.Module]
    fusion: Fusion
    code: tuple[str, ...]

    def against(self, plan: Plan, module: Any, x: Tensor, *others: Tensor) -> str | None:
        """`module` is None where the model calls torch's function."""
        if module is not None and (reason := against_skipping(module, self.module)):
            return reason
        if getattr(module, "approximate", "tanh") != "tanh" or getattr(module, "inplace", False):
            return "it is of another kind"
        return plan.against(self.fusion, x) or against_tensors(x, *others)

    def __call__(
        self, plan: Plan, module: Any, x: Tensor, value: Tensor | None, prefix: Tensor | None = None
    ) -> Any:
        """`torch.cat([prefix, module(x) * value], -1)`, without the parts that are None."""
        others = [each for each in (value, prefix) if each is not None]
        if not self.against(plan, module, x, *others) and _fit(x, value, prefix):
            return _gated_activation(x, value, activation=self.kind, prefix=prefix)
        out = functional.silu(x) if module is None else module(x)
        out = out if value is None else out * value
        return out if prefix is None else torch.cat([prefix, out], dim=-1)


def _fit(x: Tensor, value: Tensor | None, prefix: Tensor | None) -> bool:
    if x.dim() != 3 or x.shape[2] % COLUMNS or x.stride(2) != 1:
        return False
    if value is not None and value.shape != x.shape:
        return False
    return prefix is None or (prefix.shape[:-1] == x.shape[:2] and prefix.shape[2] % COLUMNS == 0)


SILU = Activation("silu", nn.SiLU, Fusion("gated-activation", "silu", "mul.Tensor"), SILU_CODE)
GELU = Activation(
    "gelu_tanh",
    nn.GELU,
    Fusion("gated-activation", "gelu"),
    ("torch.nn.modules.activation:GELU.forward", "torch.nn.functional:gelu"),
)
