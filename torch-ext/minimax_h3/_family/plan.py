"""What `patch` leaves on a module for its layer: what may be fused, and what was promised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pickle import PicklingError
from typing import Any

import torch
from torch import Tensor

from .attention import Attention
from .guards import against_tensors
from .stock_code import Held, replaced
from .torch_private import PYTHON_KERNELS

ATTRIBUTE = "_samebits_plan"


class Fusion:
    """An op, and the ATen kernels whose work it does, each as "NAME.OVERLOAD"."""

    def __init__(self, op: str, *kernels: str) -> None:
        self.op = op
        shared = ("Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd")
        self._entries = {
            device == "CUDA": {
                f"aten/{kernel}/{key}"
                for kernel in kernels
                for key in (device, f"Autograd{device}", *shared, "")
            }
            for device in ("CPU", "CUDA")
        }

    def overridden(self, on_gpu: bool) -> str | None:
        """torch itself swaps in other kernels where it finds packages like nvidia-cutlass-dsl."""
        found = PYTHON_KERNELS & self._entries[on_gpu]
        if not found:
            return None
        return f"torch's {min(found).split('/')[1]} kernel has been replaced by another library's"


@dataclass(frozen=True, eq=False)
class Plan:
    """A layer that `kernelize` has put in has a blank one.

    Attributes:
        name: The module's, for errors.
        code: What the layer stands in for.
        refused: By an op's name, why it is not to be called.
        promise: What was asked of the module, as in "be repeatable". It keeps that or raises.
        row_gather: A lookup whose gradient repeats, for the code that is not fused.
    """

    name: str = ""
    code: tuple[Held, ...] = ()
    refused: Mapping[str, str] = field(default_factory=dict)
    promise: str | None = None
    attention: Attention | None = None
    row_gather: Callable[[Tensor, Tensor], Tensor] | None = None

    def against_layer(self, module: Any) -> str | None:
        """Why the layer cannot run at all."""
        if self.attention is not None and (reason := self.attention.against(module)):
            return reason
        return replaced(self.code)

    def against(self, fusion: Fusion, x: Tensor) -> str | None:
        if fusion.op in self.refused:
            return self.refused[fusion.op]
        return None if torch.compiler.is_compiling() else fusion.overridden(x.is_cuda)

    def steps_aside(self, module: Any) -> bool:
        """Whether the stock forward must run in the layer's place."""
        reason = self.against_layer(module)
        self.insist(reason)
        return reason is not None

    def insist(self, reason: str | None) -> None:
        if reason is not None and self.promise is not None:
            raise RuntimeError(self.refusal(reason))

    def refusal(self, reason: str) -> str:
        return f"{self.name or 'the model'} cannot {self.promise}: {reason}"

    def rows(self, table: Tensor, indices: Tensor) -> Tensor:
        """`table.index_select(0, indices)`."""
        if self.row_gather is None:
            return table.index_select(0, indices)
        # Tensor parallelism's subclass stands for a plain tensor that is still on its way.
        if against_tensors(table) and type(table).__name__ != "AsyncCollectiveTensor":
            return table[indices]  # On CUDA its gradient sorts, where index_select's has atomics.
        return self.row_gather(table, indices)

    def without_options(self) -> "Plan":
        return replace(self, promise=None, attention=None, row_gather=None)

    def __deepcopy__(self, memo: object) -> "Plan":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model loses its layers, and so would lose a bias without a word."""
        if self.attention is None:
            return type(None), ()
        raise PicklingError(
            f"{self.name or 'the model'} runs samebits' attention, which a pickle would lose; "
            "save the state dict, or unpatch the model first"
        )


_BLANK = Plan()


def plan_of(module: Any) -> Plan:
    plan: Plan | None = getattr(module, ATTRIBUTE, None)
    return _BLANK if plan is None else plan
