"""What qk-norm-rotary stands in for under torch.compile.

That is an RMSNorm of each head, and a rotation of its first channels in the dtype of the heads:

    cat([front * cos + cat([-second half, first half]) * sin, the other channels])
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from samebits.compiling.chains import (
    Chain,
    Unlike,
    activations,
    has_shape,
    is_row_major,
    require,
    takes_width,
    tensor,
)
from samebits.compiling.norms import Norm, read_norm
from samebits.compiling.patterns import Match


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = activations(node, 4)
        require(is_row_major(node))
        rotated, others = chain.concatenation(node, axis=3)
        front, cos, sin = chain.commuting(rotated, "add", lambda *terms: _rotation(chain, *terms))
        normed, index = chain.call(front, "getitem", input=None, index=None)
        require(isinstance(index, tuple) and len(index) == 2 and isinstance(index[-1], slice))
        stop = index[-1].stop
        require(
            index == (..., slice(stop)) and chain.item(others, (..., slice(stop, None))) is normed
        )
        norm = chain.first_of(lambda: read_norm(chain, normed), lambda: _in_float(chain, normed))
        require(norm.kind == "rms" and is_row_major(norm.x))
        require(tensor(normed).dtype == like.dtype and has_shape(normed, like.shape))
        for table in (cos, sin):
            require(tensor(table).dtype == like.dtype and not tensor(table).requires_grad)
            require(has_shape(table, [1, like.shape[1], 1, tensor(front).shape[3]]))
        require(takes_width("qk-norm-rotary", like.shape[3], "MAX_HEAD_SIZE"))
        arguments = {"x": norm.x, "weight": norm.weight, "eps": norm.fixed_eps()}
    except Unlike:
        return None
    return Match(norm_rotary, arguments | {"cos": cos, "sin": sin}, chain.before(node))


def norm_rotary(
    op: Any, x: Tensor, weight: Tensor | None, cos: Tensor, sin: Tensor, eps: float
) -> Any:
    """Calls the op, which takes queries and keys at once. One head fills the second place."""
    weight = x.new_ones(x.shape[3]) if weight is None else weight
    return op.qk_norm_rotary(x, x[:, :, :1], weight, weight, cos[0, :, 0], sin[0, :, 0], eps)[0]


def _in_float(chain: Chain, node: Node) -> Norm:
    """Reads `norm(x.float()).to(x.dtype)`, which with no weight is how torch does `norm(x)`."""
    norm = read_norm(chain, chain.cast(node, tensor(node).dtype))
    x = chain.cast(norm.x, torch.float32)
    require(norm.weight is None and tensor(x).dtype == tensor(node).dtype)
    return norm._replace(x=x)


def _rotation(chain: Chain, straight: Node, crossed: Node) -> tuple[Node, Node, Node]:
    def turned(joined: Node, sin: Node) -> tuple[Node, Node]:
        negated, first = chain.concatenation(joined, axis=3)
        (second,) = chain.call(negated, "neg", input=None)
        halves = chain.item(first, 0)
        require(chain.item(second, 1) is halves and has_shape(first, tensor(second).shape))
        front, count, axis = chain.call(halves, "chunk", input=None, chunks=None, dim=0)
        require(count == 2 and axis in (3, -1))
        return front, sin

    def plain(x: Node, cos: Node) -> Node:
        require(x is front)
        return cos

    front, sin = chain.commuting(crossed, "mul", turned)
    return front, chain.commuting(straight, "mul", plain), sin
