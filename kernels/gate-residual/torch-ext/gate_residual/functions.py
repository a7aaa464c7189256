"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._op import FORWARD


def gate_residual(
    residual: Tensor,
    y: Tensor,
    gate: Tensor,
    *,
    table: Tensor | None = None,
    choice: Tensor | None = None,
    round_once: bool = False,
) -> Tensor:
    """Returns `residual + gate * y`.

    Args:
        residual: (B, S, H) in bfloat16, float16 or float32. H is a multiple of COLUMNS.
        y: Like residual.
        gate: (B, 1, H), or (B, S, H) for a vector per row, of the same dtype.
        table: (H,), which is added to gate first.
        choice: (B, S) or (1, S) of bool. gate is then (B, 2, H), and a row takes the second vector
            where this is true.
        round_once: Compute in float32, and round only the result to the dtype of residual. The
            table is then float32; otherwise it is like residual.
    """
    out: Tensor = call(FORWARD, (residual, y, gate, table, choice), round_once)
    return out
