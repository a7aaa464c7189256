"""What attention stands in for under torch.compile: torch's attention on a Hopper GPU.

The op decides the rest as it does in eager, and may still take torch's kernel.
"""

from typing import Any

import torch
from torch.fx import Node

from samebits.compiling.chains import Chain, Unlike, is_row_major, require, tensor
from samebits.compiling.patterns import Match, op_named

HALVES = torch.bfloat16, torch.float16
PARAMETERS = dict.fromkeys(["query", "key", "value", "attn_mask"])
PARAMETERS |= {"dropout_p": 0.0, "is_causal": False, "scale": None, "enable_gqa": False}


def match(node: Node) -> Match | None:
    try:
        arguments = Chain().call(node, "scaled_dot_product_attention", **PARAMETERS)
        q, k, v, mask, dropout, is_causal, scale, _ = arguments
        like = tensor(node)
        require(like.is_cuda and like.dim() == 4 and like.dtype in HALVES)
        require(torch.cuda.get_device_capability(like.device)[0] == 9)
        # The op chooses by the sizes, which would tie a dynamic graph to a range of them.
        sizes = [tensor(x).shape for x in (q, k, v, mask) if x is not None]
        require(all(type(size) is int for shape in sizes for size in shape))
        require(all(len(shape) == 4 and shape[:2] == like.shape[:2] for shape in sizes[:3]))
        require(dropout == 0 and is_causal is False and not isinstance(scale, Node))
        # The op lays its result out like q, and the graph's views count on torch's layout.
        orders = (0, 1, 2, 3), (0, 2, 1, 3)
        require(any(is_row_major(q, order) and is_row_major(node, order) for order in orders))
        require(like.shape[3] in op_named("attention").HEAD_SIZES)
    except Unlike:
        return None
    return Match(attention, {"q": q, "k": k, "v": v, "mask": mask, "scale": scale})


def attention(op: Any, **arguments: Any) -> Any:
    return op.attention(**arguments)
