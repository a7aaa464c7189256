"""What follows the attention in blocks whose streams each have a norm and an MLP of their own."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .feed_forwards import feed_forwards
from .interface import Call
from .modulation import norm_modulate
from .norms import LAYER
from .projections import Branch, project


def after_attention(
    call: Call, *streams: Sequence[Any], mlps: Callable[..., Sequence[Branch]] = feed_forwards
) -> list[Tensor]:
    """Returns each stream's output. Their projections share launches.

    A stream is its norm, its MLP, its input, its attention's branch, and then a gate, a shift, a
    scale and the MLP's gate. Vectors of (B, width) serve every row.
    """
    if len(streams) > 1 and call.unskippable:  # Hooks and dropouts are to run in stock's order.
        return [after_attention(call, each, mlps=mlps)[0] for each in streams]
    sums, modulations = [], []
    for _, _, x, branch, *vectors in streams:
        if isinstance(vectors[0], Tensor) and vectors[0].dim() == 2:
            vectors = list(map(Tensor.unsqueeze, vectors, (1, 1, 1, 1)))
        sums.append({"branch": branch, "residual": x, "gate": vectors[0]})
        modulations.append(vectors[1:])
    inputs, last_sums = [], []
    for stream, x, (shift, scale, gate) in zip(
        streams, project(call, *sums), modulations, strict=True
    ):
        normed, x = norm_modulate(call, LAYER, stream[0], x, shift, scale, forks=True)
        inputs.append((stream[1], normed))
        last_sums.append({"residual": x, "gate": gate})
    for each, branch in zip(last_sums, mlps(call, *inputs), strict=True):
        each["branch"] = branch
    return project(call, *last_sums)
