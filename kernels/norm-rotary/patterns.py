"""What norm-rotary stands in for under torch.compile: an RMSNorm of queries or keys.

A norm of each head takes in a rotation that follows, and a concatenation of two streams
before or after that. A norm across the heads takes in its rotation.
"""

import math
from functools import partial
from typing import Any, NamedTuple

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
from samebits.compiling.patterns import Match, is_known, op_named
from samebits.compiling.rotations import Rotation, read_rotation

OP = "norm-rotary"


class Stream(NamedTuple):
    """A norm and its rotation. `tables` has cos and sin, or one complex table, or none."""

    norm: Norm
    tables: tuple[Node, ...] = ()


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = activations(node, 3, 4)
        require(is_row_major(node))
        found = chain.first_of(partial(_each_head, chain, node), partial(_across, chain, node))
        require(takes_width(OP, math.prod(like.shape[2:])))
    except Unlike:
        return None
    return found


def of_each_head(op: Any, streams: Any, shared: tuple[Tensor, ...], **options: Any) -> Any:
    """Calls the op for a norm of each head. `shared` are tables for the rows of all streams."""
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
    return op.norm_rotary(*parts[0], rotation=rotation, then=then, **options)


def across_heads(op: Any, x: Tensor, tables: Any, axes: int, **options: Any) -> Any:
    """Calls the op for a norm across heads. The result has 3 axes, or 4 with the heads apart."""
    if options["rotation"] == "halves":
        tables = [table.squeeze(3).transpose(1, 2) for table in tables]
    elif axes == 3:
        tables = [table.unflatten(2, (-1, options["head_size"])) for table in tables]
    else:
        tables = [table if table.dim() == 4 else table[None] for table in tables]
    out = op.norm_rotary(x, cos=tables[0], sin=tables[1], **options)
    return out.flatten(2) if axes == 3 else out


def _across(chain: Chain, node: Node) -> Match:
    like, rotation = tensor(node), read_rotation(chain, node)
    kind, normed, tables = rotation
    if like.dim() == 4:
        normed = chain.reshape(normed, like.shape)
    norm = read_norm(chain, normed)
    require(norm.kind == "rms" and norm.weight is not None and kind != "complex")
    require(has_shape(norm.x, [*like.shape[:2], math.prod(like.shape[2:])]))
    require(is_row_major(norm.x))
    sizes = sorted(op_named(OP).HEAD_SIZES, reverse=True)
    size = chain.first_of(*(partial(_fitting, rotation, like, size) for size in sizes))
    options = {"head_size": size, "rotation": kind, "eps": norm.fixed_eps()}
    arguments = {"x": norm.x, "weight": norm.weight, "tables": tables, "axes": like.dim()}
    return Match(across_heads, arguments | options, chain.before(node))


def _fitting(rotation: Rotation, like: Tensor, size: int) -> int:
    """Returns that head size, if the tables fit it."""
    batch, rows, width = *like.shape[:2], math.prod(like.shape[2:])
    require(is_known(width % size == 0))
    if like.dim() == 4:
        require(is_known(like.shape[3] == size) and _is_shared_by_heads(rotation, like))
    else:
        halves = [width // size, rows, 1, size // 2]
        shape = halves if rotation.kind == "halves" else [rows, width]
        require(any(has_shape(rotation.tables[0], [lead, *shape]) for lead in (1, batch)))
    return size


def _is_shared_by_heads(rotation: Rotation, like: Tensor) -> bool:
    batch, rows, _, size = like.shape
    shapes = ([*lead, rows, 1, n] for lead in ([], [1], [batch]) for n in (size, size // 2))
    return rotation.kind != "halves" and any(has_shape(rotation.tables[0], s) for s in shapes)


def _each_head(chain: Chain, node: Node) -> Match:
    require(tensor(node).dim() == 4)
    streams, shared = _whole(chain, node)
    require(len(set(chain.nodes)) > 1)  # torch's own norm alone is one kernel already.
    tables = [each.tables for each in streams if each.tables]
    require(len({(len(each), str(tensor(each[0]).shape[-1])) for each in tables}) < 2)
    (kind, eps), *unlike = {(each.norm.kind, each.norm.fixed_eps()) for each in streams}
    require(not unlike)
    sizes = [n for n in op_named(OP).NORMED_HEADS[kind] if is_known(tensor(node).shape[3] == n)]
    require(bool(sizes))
    size = sizes[0]
    parts = [(each.norm.x, each.norm.weight, each.tables) for each in streams]
    arguments = {"streams": parts, "shared": shared, "norm": kind, "eps": eps, "head_size": size}
    return Match(of_each_head, arguments, chain.before(node))


def _whole(chain: Chain, node: Node) -> tuple[list[Stream], tuple[Node, ...]]:
    def rotated_together() -> tuple[list[Stream], tuple[Node, ...]]:
        joined, tables = _rotation(chain, node)
        # On the CPU, a complex product's bytes depend on the other rows.
        require(len(tables) == 2 or tensor(node).is_cuda)
        streams = [_norm(chain, each) for each in chain.concatenation(joined, axis=1)]
        return streams, tables

    return chain.first_of(
        rotated_together,
        lambda: ([_stream(chain, each) for each in chain.concatenation(node, axis=1)], ()),
        lambda: ([_stream(chain, node)], ()),
    )


def _stream(chain: Chain, node: Node) -> Stream:
    def rotated() -> Stream:
        normed, tables = _rotation(chain, node)
        return _norm(chain, normed)._replace(tables=tables)

    return chain.first_of(rotated, partial(_norm, chain, node))


def _norm(chain: Chain, node: Node) -> Stream:
    norm = read_norm(chain, node)
    require(norm.kind != "layer" and norm.weight is not None and tensor(node).dim() == 4)
    # With other strides, eager would sum in another order or lay its result out otherwise.
    require(is_row_major(norm.x) and is_known(tensor(norm.x).stride(2) == tensor(node).shape[3]))
    return Stream(norm)


def _rotation(chain: Chain, node: Node) -> tuple[Node, tuple[Node, ...]]:
    rotation = read_rotation(chain, node)
    require(_is_shared_by_heads(rotation, tensor(node)))
    return rotation.x, rotation.tables
