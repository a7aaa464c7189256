"""For a patterns.py: reads a rotary embedding that is computed in float32 and rounded once."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .chains import Chain, calls, has_shape, require, tensor

_EVEN, _ODD = (..., slice(0, None, 2)), (..., slice(1, None, 2))
_FIRST, _SECOND = (..., slice(None, 1), slice(None)), (..., slice(1, None), slice(None))


class Rotation(NamedTuple):
    """A rotation and its arguments. `x` has the shape and the dtype of the result.

    Attributes:
        kind: "pairs" turns neighbouring channels, and "complex" does so as one product. "halves"
            turns each channel of a head with that of its other half, by `addcmul_`.
        tables: cos and sin, or one complex table. They need no gradient, but their shapes are not
            checked. For "halves" they broadcast to (B, heads, S, 2, half a head).
    """

    kind: str
    x: Node
    tables: tuple[Node, ...]


def read_rotation(chain: Chain, node: Node) -> Rotation:
    like = tensor(node)
    uncast = chain.cast(node, like.dtype)
    found = chain.first_of(
        partial(_complex, chain, uncast),
        partial(chain.commuting, uncast, "add", partial(_stacked, chain)),
        partial(_assigned, chain, uncast, node),
        partial(_halves, chain, uncast),
    )
    require(tensor(uncast).dtype in (torch.float32, like.dtype))
    require(tensor(found.x).dtype == like.dtype and has_shape(found.x, like.shape))
    dtype = torch.complex64 if found.kind == "complex" else torch.float32
    for table in found.tables:
        require(tensor(table).dtype == dtype and not tensor(table).requires_grad)
        require(has_shape(table, tensor(found.tables[0]).shape))
    return found


def _complex(chain: Chain, node: Node) -> Rotation:
    """Reads `view_as_real(view_as_complex(pairs) * table)`. The other order has other bytes."""
    (product,) = chain.call(chain.reshape(node, tensor(node).shape), "view_as_real", input=None)
    numbers, table = chain.call(product, "mul", input=None, other=None)
    (pairs,) = chain.call(numbers, "view_as_complex", input=None)
    return Rotation("complex", chain.cast(_paired(chain, pairs), torch.float32), (table,))


def _stacked(chain: Chain, straight: Node, crossed: Node) -> Rotation:
    """Reads `x * cos + stack([-second, first]) * sin`, each widened by a cast or its table."""

    def uncast(factor: Node) -> Any:
        is_wide = tensor(factor).dtype == torch.float32
        return chain.cast(factor, torch.float32) if is_wide else factor

    def turned(factor: Node, sin: Node) -> tuple[Node, Node]:
        stacked = chain.reshape(uncast(factor), tensor(straight).shape)
        parts, axis = chain.call(stacked, "stack", tensors=(), dim=0)
        require(isinstance(parts, tuple | list) and len(parts) == 2 and axis == -1)
        (second,) = chain.call(parts[0], "neg", input=None)
        return _unbound(chain, parts[1], second), sin

    def plain(factor: Node, cos: Node) -> Node:
        require(factor is x or uncast(factor) is x)
        return cos

    x, sin = chain.commuting(crossed, "mul", turned)
    return Rotation("pairs", x, (chain.commuting(straight, "mul", plain), sin))


def _assigned(chain: Chain, out: Node, reader: Node) -> Rotation:
    """Reads `out[..., 0::2] = first * cos - second * sin`, and the odd channels likewise."""
    (x,) = chain.call(out, "empty_like", input=None)
    writes = sorted(user for user in out.users if calls(user, "setitem"))
    require(len(writes) == 2 and writes[-1] < reader)
    (*evens, even), (*odds, odd) = (
        chain.call(write, "setitem", target=None, index=None, value=None) for write in writes
    )
    require(evens == [out, _EVEN] and odds == [out, _ODD])
    (first, cos), (second, sin) = _products(chain, even, "sub")
    require(_products(chain, odd, "add") == [[first, sin], [second, cos]])
    require(_unbound(chain, first, second) is x)
    return Rotation("pairs", x, (cos, sin))


def _halves(chain: Chain, node: Node) -> Rotation:
    """Reads `out = halves * cos`, to each half of which the other's product with sin is added."""
    shape = tensor(node).shape
    heads = _swapped(chain, chain.reshape(node, shape))
    out = chain.reshape(heads, tensor(heads).shape)
    halves, cos = chain.call(out, "mul", input=None, other=None)
    require(tensor(out).dim() == 5 and has_shape(halves, tensor(out).shape))

    def added(part: Node, own: Any, other: Any) -> Any:
        require(chain.item(part, own) is out and len(part.users) == 1)
        (write,) = part.users
        target, factor, half = chain.call(write, "addcmul_", input=None, first=None, second=None)
        require(target is part and write < heads and not write.users)
        require(chain.item(half, other) is halves)
        return factor

    parts = sorted(set(out.users) - {heads})
    require(len(parts) == 2)
    sin = added(parts[1], _SECOND, _FIRST)
    require(chain.call(added(parts[0], _FIRST, _SECOND), "neg", input=None) == [sin])
    *outer, _, half = tensor(out).shape
    require(has_shape(heads, [*outer, 2 * half]))
    split = chain.reshape(chain.cast(halves, torch.float32), [*outer, 2, half])
    rows_first = _swapped(chain, split)
    x = chain.reshape(rows_first, [outer[0], outer[2], outer[1], 2 * half])
    return Rotation("halves", x, (cos, sin))


def _swapped(chain: Chain, node: Node) -> Any:
    """Returns what has the node's axes 1 and 2 the other way round."""
    x, *axes = chain.call(node, "swapaxes", input=None, axis0=None, axis1=None)
    require(axes == [1, 2])
    return x


def _products(chain: Chain, node: Node, name: str) -> list[list[Any]]:
    """Returns the factors of both terms of a sum or a difference."""
    terms = chain.call(node, name, input=None, other=None)
    return [chain.call(term, "mul", input=None, other=None) for term in terms]


def _unbound(chain: Chain, first: Node, second: Node) -> Any:
    """Returns the tensor whose even and odd channels these are."""
    both = chain.item(first, 0)
    pairs, axis = chain.call(both, "unbind", input=None, dim=0)
    require(chain.item(second, 1) is both and axis == -1)
    return _paired(chain, pairs)


def _paired(chain: Chain, pairs: Node) -> Any:
    """Returns the tensor whose last axis `pairs` has cut in twos."""
    require(tensor(pairs).dim() > 1)
    *outer, count, _ = tensor(pairs).shape
    x = chain.reshape(pairs, [*outer, count, 2])
    require(has_shape(x, [*outer, 2 * count]))
    return x
