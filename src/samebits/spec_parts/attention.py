"""For the spec of an attention op, whose exact values are float64 on two heads."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..spec import Exact

Logits = Callable[[Tensor, Tensor, slice], Tensor]  # Of some rows of q, with k and those rows.

GRADS = ["q.grad", "k.grad", "v.grad"]
STRIP = 2048  # The queries whose logits are held at once.

# Not by the name in torch.nn.functional, which other libraries replace.
sdpa: Callable[..., Tensor] = torch.ops.aten.scaled_dot_product_attention


def two_heads(x: Tensor) -> Tensor:
    """Returns the first head and the last."""
    return torch.stack([x[0, 0], x[-1, -1]]) if x.shape[0] and x.shape[1] else x.flatten(0, 1)


def by_norm(value: Tensor) -> Exact:
    """Limits no element by itself, but wants each finite where the exact one is."""
    return Exact(value.detach(), value.new_tensor(math.inf), any_non_finite=True, part=two_heads)


def strips(rows: int) -> list[slice]:
    return [slice(first, first + STRIP) for first in range(0, max(rows, 1), STRIP)]


def exact_attention(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor | None, logits: Logits
) -> dict[str, Exact]:
    """Computes the output, and with `grad` the gradients. All four are two heads in float64."""
    leaves = [x.requires_grad_(grad is not None) for x in (q, k, v)]
    outs = []
    for rows in strips(q.shape[1]):
        out = logits(q[:, rows], k, rows).softmax(-1) @ v
        if grad is not None:
            out.backward(grad[:, rows])
        outs.append(out.detach())
    values = zip(["out", *GRADS], [torch.cat(outs, 1), *(x.grad for x in leaves)], strict=True)
    return {name: by_norm(value) for name, value in values if value is not None}
