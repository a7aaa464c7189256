"""The op in torch's own ops, which the CPU, autograd and compilers always run."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Padding(NamedTuple):
    """What surrounds the result.

    Attributes:
        front: Copies of the first frame. `back` are those of the last.
        margin: Pixels on every side of a frame, which repeat its edge, or `reflect` it.
    """

    front: int = 0
    back: int = 0
    margin: int = 0
    reflect: bool = False


def normalized(x: Tensor, norm: str | None, weight: Tensor | None, eps: float) -> Tensor:
    if norm == "rms":
        return x / torch.sqrt(torch.mean(x**2, dim=1, keepdim=True) + eps)
    if norm is None or weight is None:
        return x
    unit = functional.normalize(x.float(), dim=1, eps=eps).to(x.dtype)
    out: Tensor = unit * x.shape[1] ** 0.5 * weight.view(-1, 1, 1, 1) + 0.0
    return out


def surrounded(x: Tensor, before: Tensor | None, padding: Padding, upsample: bool) -> Tensor:
    """Returns a new tensor, whose channels are last."""
    x = x if before is None else torch.cat([before, x], 2)
    x = x.repeat_interleave(2, 3).repeat_interleave(2, 4) if upsample else x
    if padding.front or padding.back:
        x = torch.cat([*[x[:, :, :1]] * padding.front, x, *[x[:, :, -1:]] * padding.back], 2)
    if padding.margin:
        mode = "reflect" if padding.reflect else "replicate"
        x = functional.pad(x, [*[padding.margin] * 4, 0, 0], mode)
    return copied(x)


def copied(x: Tensor) -> Tensor:
    return x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
