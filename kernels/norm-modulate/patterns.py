"""What norm-modulate stands in for under torch.compile: `norm(x) * factor + shift`.

Either of the two may be missing, and a half type may take all these steps in float32.
"""

from functools import partial
from typing import Any, NamedTuple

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
from samebits.compiling.patterns import Match, is_known

HALVES = torch.bfloat16, torch.float16


class Modulated(NamedTuple):
    norm: Norm
    shift: Node | None = None
    scale: Node | None = None
    add_one: bool = False
    round_once: bool = False


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = activations(node, 3)
        require(is_row_major(node))
        found = chain.first_of(partial(_in_float32, chain, node), partial(_shifted, chain, node))
        norm, *others = found
        require(any(others) or norm.kind == "diffusers_rms")  # torch's own is one kernel already.
        require(has_shape(norm.x, like.shape) and _sums_alike(norm))
        require(takes_width("norm-modulate", like.shape[2]))
        options = {"norm": norm.kind, "eps": norm.fixed_eps()}
    except Unlike:
        return None
    tensors = {"x": norm.x, "weight": norm.weight, "bias": norm.bias}
    return Match(norm_modulate, found._asdict() | tensors | options, chain.before(node))


def norm_modulate(op: Any, x: Tensor, **arguments: Any) -> Any:
    """Calls the op, which takes a float32 vector as a table to add to one of the dtype of x."""
    for name in ("shift", "scale") if arguments["round_once"] else ():
        if (vector := arguments[name]) is not None:
            arguments[f"{name}_table"] = vector[0, 0]
            arguments[name] = x.new_full((len(x), 1, x.shape[2]), -0.0)  # It changes no sum.
    return op.norm_modulate(x, **arguments)


def _in_float32(chain: Chain, node: Node) -> Modulated:
    like = tensor(node)
    wide = chain.cast(node, like.dtype)
    require(like.dtype in HALVES and tensor(wide).dtype == torch.float32)
    found = _shifted(chain, wide)
    x = chain.cast(chain.unchanged(found.norm.x), torch.float32)
    require(tensor(x).dtype == like.dtype and found.norm.kind == "layer")
    vectors = (each for each in (found.shift, found.scale) if each is not None)
    require(all(has_shape(each, [1, 1, like.shape[2]]) for each in vectors))
    return found._replace(norm=found.norm._replace(x=x), round_once=True)


def _shifted(chain: Chain, node: Node) -> Modulated:
    def read(scaled: Node, shift: Node) -> Modulated:
        require(tensor(scaled).dtype == tensor(node).dtype and _fits(shift, scaled, by_row=True))
        return _scaled(chain, scaled)._replace(shift=shift)

    return chain.first_of(
        partial(chain.commuting, node, "add", read), partial(_scaled, chain, node)
    )


def _scaled(chain: Chain, node: Node) -> Modulated:
    def plain(normed: Node) -> Norm:
        norm = read_norm(chain, chain.unchanged(normed))
        require(norm.bias is None or norm.weight is not None)
        return norm

    def read(normed: Node, factor: Node) -> Modulated:
        norm = plain(normed)
        require(_fits(factor, normed, by_row=norm.weight is None))

        def one_plus(one: Any, scale: Node) -> Modulated:
            require(one == 1 and len(factor.users) == 1)
            require(tensor(scale).dtype == tensor(factor).dtype)
            return Modulated(norm, scale=scale, add_one=True)

        return chain.first_of(
            partial(chain.commuting, factor, "add", one_plus), lambda: Modulated(norm, scale=factor)
        )

    return chain.first_of(
        partial(chain.commuting, node, "mul", read), lambda: Modulated(plain(node))
    )


def _fits(vectors: Node, x: Node, *, by_row: bool) -> bool:
    """Tells whether there is a vector for each sample, or with `by_row` for each row."""
    ours, like = tensor(vectors), tensor(x)
    if like.dim() != 3 or (ours.dtype, ours.device) != (like.dtype, like.device):
        return False
    batch, _, width = like.shape
    return has_shape(vectors, [batch, 1, width]) or (by_row and has_shape(vectors, like.shape))


def _sums_alike(norm: Norm) -> bool:
    """Tells whether torch sums in the op's order."""
    x = tensor(norm.x)
    if norm.kind != "diffusers_rms":
        return is_known(x.stride(-1) == 1)
    batch, rows, width = x.shape
    return is_row_major(norm.x) and 128 <= width <= 8160 and is_known(batch * rows >= 16)
