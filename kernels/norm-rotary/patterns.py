"""What norm-rotary stands in for under torch.compile: an RMSNorm of each head of 128.

It takes in a rotation that follows, and a concatenation of two streams before or after that.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from samebits.compiling.chains import Chain, Unlike, calls, has_shape, is_row_major, require, tensor
from samebits.compiling.norms import Norm, read_norm
from samebits.compiling.patterns import Match, is_known

DTYPES = torch.bfloat16, torch.float16, torch.float32
SIZE, MAX_WIDTH = 128, 8192


class Stream(NamedTuple):
    """`tables` has cos and sin, or one complex table, or none."""

    norm: Norm
    tables: tuple[Node, ...] = ()


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = tensor(node)
        require(like.dim() == 4 and like.dtype in DTYPES and (like.is_cpu or like.is_cuda))
        require(is_known(like.shape[3] == SIZE) and is_known(like.shape[2] * SIZE <= MAX_WIDTH))
        streams, shared = _whole(chain, node)
        require(len(set(chain.nodes)) > 1)  # torch's own norm alone is one kernel already.
        require(len({len(each.tables) for each in streams} - {0}) < 2)
        (kind, eps), *unlike = {(each.norm.kind, each.norm.fixed_eps()) for each in streams}
        require(not unlike)
    except Unlike:
        return None
    parts = [(each.norm.x, each.norm.weight, each.tables) for each in streams]
    arguments = {"streams": parts, "shared": shared, "norm": kind, "eps": eps}
    return Match(norm_rotary, arguments, chain.before(node))


def norm_rotary(op: Any, streams: Any, shared: tuple[Tensor, ...], **options: Any) -> Any:
    """`shared` are tables for the rows of all the streams."""
    parts, start, rotation = [], 0, "pairs"
    for x, weight, own in streams:
        stop = start + x.shape[1]
        tables = [table[..., start:stop, :, :] for table in shared] or own
        tables = [table if table.dim() == 4 else table[None] for table in tables]
        if len(tables) == 1:
            tables, rotation = [tables[0].real, tables[0].imag], "complex"
        parts.append((x.flatten(2), weight, *(tables or (None, None))))
        start = stop
    then = parts[1] if len(parts) == 2 else None
    return op.norm_rotary(*parts[0], head_size=SIZE, rotation=rotation, then=then, **options)


def _whole(chain: Chain, node: Node) -> tuple[list[Stream], tuple[Node, ...]]:
    def rotated_together() -> tuple[list[Stream], tuple[Node, ...]]:
        joined, tables = _rotation(chain, node)
        # On the CPU, a complex product's bytes depend on the other rows.
        require(len(tables) == 2 or tensor(node).is_cuda)
        streams = [_norm(chain, each) for each in _concatenation(chain, joined)]
        return streams, tables

    return chain.first_of(
        rotated_together,
        lambda: ([_stream(chain, each) for each in _concatenation(chain, node)], ()),
        lambda: ([_stream(chain, node)], ()),
    )


def _concatenation(chain: Chain, node: Node) -> list[Node]:
    parts, axis = chain.call(node, "concat" if calls(node, "concat") else "cat", tensors=(), dim=0)
    require(isinstance(parts, tuple | list) and len(parts) == 2 and axis in (1, -3))
    require(all(tensor(each).dtype == tensor(node).dtype for each in parts))
    return list(parts)


def _stream(chain: Chain, node: Node) -> Stream:
    def rotated() -> Stream:
        normed, tables = _rotation(chain, node)
        return _norm(chain, normed)._replace(tables=tables)

    return chain.first_of(rotated, partial(_norm, chain, node))


def _norm(chain: Chain, node: Node) -> Stream:
    norm = read_norm(chain, node)
    require(norm.kind != "layer" and norm.weight is not None and tensor(node).dim() == 4)
    # With other strides, eager would sum in another order or lay its result out otherwise.
    require(is_row_major(norm.x) and is_known(tensor(norm.x).stride(2) == SIZE))
    return Stream(norm)


def _rotation(chain: Chain, node: Node) -> tuple[Node, tuple[Node, ...]]:
    like = tensor(node)
    wide = chain.cast(node, like.dtype)
    require(tensor(wide).dtype == torch.float32)
    x, tables = chain.first_of(
        partial(_complex, chain, wide),
        lambda: chain.commuting(wide, "add", partial(_pairs, chain)),
    )
    require(tensor(x).dtype == like.dtype and has_shape(x, like.shape))
    batch, rows = like.shape[:2]
    dtype, entries = (torch.float32, SIZE) if len(tables) == 2 else (torch.complex64, SIZE // 2)
    for table in tables:
        require(tensor(table).dtype == dtype and not tensor(table).requires_grad)
        require(any(has_shape(table, [*lead, rows, 1, entries]) for lead in ([], [1], [batch])))
    require(has_shape(tables[-1], tensor(tables[0]).shape))
    return x, tables


def _complex(chain: Chain, node: Node) -> tuple[Node, tuple[Node, ...]]:
    """`view_as_real(view_as_complex(pairs) * table)`. The other order has other bytes."""
    in_pairs = *tensor(node).shape[:3], SIZE // 2, 2
    (product,) = chain.call(chain.reshape(node, tensor(node).shape), "view_as_real", input=None)
    numbers, table = chain.call(product, "mul", input=None, other=None)
    (pairs,) = chain.call(numbers, "view_as_complex", input=None)
    return chain.cast(chain.reshape(pairs, in_pairs), torch.float32), (table,)


def _pairs(chain: Chain, straight: Node, crossed: Node) -> tuple[Node, tuple[Node, ...]]:
    """`x * cos + stack([-second, first]) * sin`."""

    def turned(wide: Node, sin: Node) -> tuple[Node, Node]:
        shape = tensor(wide).shape
        stacked = chain.reshape(chain.cast(wide, torch.float32), shape)
        parts, axis = chain.call(stacked, "stack", tensors=(), dim=0)
        require(isinstance(parts, tuple | list) and len(parts) == 2 and axis == -1)
        (second,) = chain.call(parts[0], "neg", input=None)
        both, index = chain.call(second, "getitem", input=None, index=None)
        require(index == 1 and chain.call(parts[1], "getitem", input=None, index=None) == [both, 0])
        pairs, axis = chain.call(both, "unbind", input=None, dim=0)
        require(axis == -1)
        return chain.reshape(pairs, [*shape[:3], SIZE // 2, 2]), sin

    def plain(wide: Node, cos: Node) -> Node:
        require(wide is x or chain.cast(wide, torch.float32) is x)
        return cos

    x, sin = chain.commuting(crossed, "mul", turned)
    return x, (chain.commuting(straight, "mul", plain), sin)
