"""What adaln-gate-residual stands in for under torch.compile: `residual + gate[indices] * y`."""

from typing import Any

from torch.fx import Node

from samebits.compiling.chains import (
    Chain,
    Unlike,
    activations,
    has_shape,
    is_row_major,
    require,
    tensor,
)
from samebits.compiling.patterns import Match


def match(node: Node) -> Match | None:
    chain = Chain()

    def added(residual: Node, product: Node) -> dict[str, Node]:
        return chain.commuting(product, "mul", gated) | {"residual": residual}

    def gated(rows: Node, y: Node) -> dict[str, Node]:
        gate, indices = chain.lookup(rows, like)
        return {"y": y, "gate": gate, "indices": indices}

    try:
        like = activations(node, 3)
        found = chain.commuting(node, "add", added)
        for x in (node, found["residual"], found["y"]):
            require(tensor(x).dtype == like.dtype and has_shape(x, like.shape) and is_row_major(x))
    except Unlike:
        return None
    return Match(gate_residual, found, chain.before(node))


def gate_residual(op: Any, **arguments: Any) -> Any:
    return op.gate_residual(**arguments)
