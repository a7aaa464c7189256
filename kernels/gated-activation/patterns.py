"""What gated-activation stands in for under torch.compile: `cat([prefix, gelu(x) * value], -1)`.

One of the prefix and the value may be missing. A SiLU is left to Inductor.
"""

from functools import partial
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
from samebits.compiling.patterns import Match


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = activations(node, 3)
        found = chain.first_of(partial(_prefixed, chain, node), partial(_gated, chain, node))
        for each in (node, *found.values()):
            part = tensor(each)
            require((part.dim(), part.dtype, part.device) == (3, like.dtype, like.device))
            require(is_row_major(each) and takes_width("gated-activation", part.shape[2]))
    except Unlike:
        return None
    return Match(gated_gelu, found, chain.before(node))


def gated_gelu(op: Any, **arguments: Any) -> Any:
    return op.gated_activation(activation="gelu_tanh", **arguments)


def _prefixed(chain: Chain, node: Node) -> dict[str, Node]:
    prefix, last = chain.concatenation(node, axis=2)
    found = chain.first_of(partial(_gated, chain, last), lambda: {"x": _gelu(chain, last)})
    return found | {"prefix": prefix}


def _gated(chain: Chain, node: Node) -> dict[str, Node]:
    def read(activated: Node, value: Node) -> dict[str, Node]:
        require(has_shape(value, tensor(activated).shape))
        return {"x": _gelu(chain, activated), "value": value}

    return chain.commuting(node, "mul", read)


def _gelu(chain: Chain, node: Node) -> Any:
    x, approximate = chain.call(node, "gelu", input=None, approximate="none")
    require(approximate == "tanh")
    return x
