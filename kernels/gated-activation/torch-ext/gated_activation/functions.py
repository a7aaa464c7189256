"""The public function. Its tensors are checked in the binding."""

from torch import Tensor

from ._call import call
from ._checks import unknown_option
from ._op import ACTIVATIONS, FORWARD


def gated_activation(
    x: Tensor,
    value: Tensor | None = None,
    *,
    activation: str = "silu",
    prefix: Tensor | None = None,
) -> Tensor:
    """Returns `torch.cat([prefix, activation(x) * value], -1)`, without the parts that are None.

    Args:
        x: (B, S, F) in bfloat16, float16 or float32. F is a multiple of COLUMNS.
        value: Like x. The two may be slices of one projection.
        activation: "silu", or "gelu_tanh" for `gelu(x, approximate="tanh")`.
        prefix: (B, S, P), of the same dtype. P is a multiple of COLUMNS.
    """
    if activation not in ACTIVATIONS:
        raise unknown_option("gated_activation", "activation", activation, ACTIVATIONS)
    out: Tensor = call(FORWARD, (x, value, prefix), ACTIVATIONS.index(activation))
    return out
