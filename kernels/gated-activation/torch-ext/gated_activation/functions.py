"""The public function. Its tensors are checked in the binding."""

from torch import Tensor

from ._kernels import code_of, run
from ._ops import ops

ACTIVATIONS = ("silu", "gelu_tanh")


def gated_activation(
    x: Tensor,
    value: Tensor | None = None,
    *,
    activation: str = "silu",
    prefix: Tensor | None = None,
) -> Tensor:
    """Returns `torch.cat([prefix, activation(x) * value], -1)`, without the parts that are None.

    Args:
        x: (B, S, F) in bfloat16, float16 or float32. F is a multiple of 8.
        value: Like x. The two may be slices of one projection.
        activation: "silu", or "gelu_tanh" for `gelu(x, approximate="tanh")`.
        prefix: (B, S, P), of the same dtype. P is a multiple of 8.
    """
    code = code_of("gated_activation", "activation", activation, ACTIVATIONS)
    out: Tensor = run(ops.gated_activation.default, (x, value, prefix), code)
    return out
