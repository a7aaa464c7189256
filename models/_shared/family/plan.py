"""What `patch` leaves on a module for its layer: what may be fused, and what was promised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pickle import PicklingError
from typing import Any

from torch import Tensor

from .attention import SDPA, Attention
from .fusion import Fusion
from .guards import against_tensors
from .stock_code import Held, replaced

ATTRIBUTE = "_samebits_plan"


@dataclass(frozen=True, eq=False)
class Plan:
    """A layer that `kernelize` has put in has a blank one.

    Attributes:
        name: The module's, for errors.
        code: What the layer stands in for.
        refused: By an op's name, why it is not to be called.
        promise: What was asked of the module, as in "be repeatable". It keeps that or raises.
        native: For an attention module, the code by which stock reaches torch's SDPA.
        row_gather: A lookup whose gradient repeats, for the code that is not fused.
    """

    name: str = ""
    code: tuple[Held, ...] = ()
    refused: Mapping[str, str] = field(default_factory=dict)
    promise: str | None = None
    attention: Attention | None = None
    native: tuple[Held, ...] = ()
    row_gather: Callable[[Tensor, Tensor], Tensor] | None = None

    def against_layer(self, module: Any) -> str | None:
        """Why the layer cannot run at all."""
        if self.attention is not None:
            refused = None if self.attention.temporal else self.refused.get(SDPA.op)
            if reason := self.attention.against(module, self.native) or refused:
                return reason
        return replaced(self.code)

    def against(self, fusion: Fusion, x: Tensor) -> str | None:
        return self.refused.get(fusion.op) or fusion.against(x)

    def must_run_stock(self, module: Any) -> bool:
        """Whether the stock forward must run in the layer's place."""
        reason = self.against_layer(module)
        self.keep_promise(reason)
        return reason is not None

    def keep_promise(self, reason: str | None) -> None:
        """Raises if there is a reason against what was promised."""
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
