"""What adaln-norm-modulate stands in for under torch.compile.

That is `rms_norm(x, weight) * (1 + scale[indices]) + shift[indices]`.
"""

from typing import Any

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
from samebits.compiling.norms import read_norm
from samebits.compiling.patterns import Match


def match(node: Node) -> Match | None:
    chain = Chain()

    def shifted(product: Node, rows: Node) -> dict[str, Any]:
        shift, indices = chain.lookup(rows, like)
        found = chain.commuting(product, "mul", scaled)
        require(found["indices"] is indices and has_shape(shift, tensor(found["scale"]).shape))
        return found | {"shift": shift}

    def scaled(normed: Node, factor: Node) -> dict[str, Any]:
        scale, indices = chain.commuting(factor, "add", one_plus)
        norm = read_norm(chain, normed)
        require(norm.kind == "rms" and norm.weight is not None and is_row_major(norm.x))
        require(tensor(normed).dtype == like.dtype and has_shape(normed, like.shape))
        of_norm = {"x": norm.x, "weight": norm.weight, "eps": norm.fixed_eps()}
        return of_norm | {"scale": scale, "indices": indices}

    def one_plus(one: Any, rows: Node) -> tuple[Node, Node]:
        require(one == 1)
        return chain.lookup(rows, like)

    try:
        like = activations(node, 3)
        require(is_row_major(node))
        found = chain.commuting(node, "add", shifted)
        require(takes_width("adaln-norm-modulate", like.shape[2]))
    except Unlike:
        return None
    return Match(norm_modulate, found, chain.before(node))


def norm_modulate(op: Any, **arguments: Any) -> Any:
    return op.norm_modulate(**arguments)
