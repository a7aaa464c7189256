"""What linear stands in for under torch.compile: a large F.linear on Hopper, and its next steps.

They are an activation, its product with another linear, and then a residual with or without a gate,
or a concatenation. A product with no such step is left to torch.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from samebits.compiling.chains import (
    Chain,
    Unlike,
    calls,
    has_shape,
    is_row_major,
    require,
    tensor,
)
from samebits.compiling.patterns import Match, is_known

Found = dict[str, Any]

HALVES = torch.bfloat16, torch.float16
# Where the kernel declines, each step is a pass of its own, which Inductor would have fused.
LEAST_ROWS, LEAST_WIDTH = 1024, 1024
LEAST_WORK = 2**36  # Multiplications. With fewer, the op's Python takes longer than its kernel.


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        like = tensor(node)
        require(like.dtype in HALVES and not like.requires_grad and is_on_hopper(like))
        readings = (_prefixed, _added, _activated)
        found = chain.first_of(*(partial(read, chain, node) for read in readings))
        require(is_row_major(node))
        tensors = [tensor(each) for each in (*chain.nodes, *found.values()) if _is_tensor(each)]
        require(all((each.dtype, each.device) == (like.dtype, like.device) for each in tensors))
    except Unlike:
        return None
    return Match(product, found, chain.before(node))


def product(op: Any, prefix: Any = None, times: Any = None, **steps: Any) -> Any:
    if times is not None:
        steps["times"] = op.Product(steps["input"], **times)
    return op.in_graph(op.Product(**steps), prefix)


def is_on_hopper(x: Tensor) -> bool:
    return x.is_cuda and torch.cuda.get_device_capability(x.device) == (9, 0)


def _is_tensor(value: object) -> bool:
    return isinstance(value, Node) and not calls(value, "chunk")


def _prefixed(chain: Chain, node: Node) -> Found:
    prefix, last = chain.concatenation(node, axis=tensor(node).dim() - 1)
    require(has_shape(prefix, (*tensor(node).shape[:-1], tensor(prefix).shape[-1])))
    return _activated(chain, last) | {"prefix": prefix}


def _added(chain: Chain, node: Node) -> Found:
    shape = tensor(node).shape

    def gated(gate: Node, y: Node) -> Found:
        require(has_shape(y, shape) and is_row_major(gate))
        require(is_known(tensor(gate).shape[-1] == shape[-1]))
        return _linear(chain, y) | {"gate": gate}

    def read(residual: Node, branch: Node) -> Found:
        require(has_shape(residual, shape) and has_shape(branch, shape) and is_row_major(residual))
        with_gate = partial(chain.commuting, branch, "mul", gated)
        return chain.first_of(with_gate, partial(_linear, chain, branch)) | {"residual": residual}

    return chain.commuting(node, "add", read)


def _activated(chain: Chain, node: Node) -> Found:
    def gated(activated: Node, value: Node) -> Found:
        require(has_shape(value, tensor(activated).shape))
        found, times = _activation(chain, activated), _columns(chain, value)
        require(times.pop("input") is found["input"])
        require(tensor(times["weight"]).dtype == tensor(value).dtype)
        return found | {"times": times}

    with_value = partial(chain.commuting, node, "mul", gated)
    return chain.first_of(with_value, partial(_activation, chain, node))


def _activation(chain: Chain, node: Node) -> Found:
    if calls(node, "silu"):
        y, inplace = chain.call(node, "silu", input=None, inplace=False)
        require(not inplace)
        return _columns(chain, y) | {"activation": "silu"}
    y, approximate = chain.call(node, "gelu", input=None, approximate="none")
    return _columns(chain, y) | {"activation": "gelu_tanh" if approximate == "tanh" else "gelu"}


def _columns(chain: Chain, node: Node) -> Found:
    """Reads a linear, or a half of one."""
    if not calls(node, "getitem"):
        return _linear(chain, node)
    halves, index = chain.call(node, "getitem", input=None, index=None)
    whole, count, axis = chain.call(halves, "chunk", input=None, chunks=None, dim=0)
    require(count == 2 and index in (0, 1) and axis in (-1, tensor(whole).dim() - 1))
    found = _linear(chain, whole)
    half = tensor(found["weight"]).shape[0] // 2
    require(type(half) is int and half % 8 == 0)
    return found | {"columns": (index * half, (index + 1) * half)}


def _linear(chain: Chain, node: Node) -> Found:
    if calls(node, "dropout"):
        node, share, training, _ = chain.call(
            node, "dropout", input=None, p=0.5, training=True, inplace=False
        )
        require(not training or share == 0)
    x, weight, bias = chain.call(node, "linear", input=None, weight=None, bias=None)
    require(tensor(weight).dim() == 2 and is_row_major(weight) and is_row_major(x))
    require(
        all(
            is_known(size >= LEAST_WIDTH) and is_known(size % 8 == 0)
            for size in tensor(weight).shape
        )
    )
    require(is_known(tensor(x).numel() >= LEAST_ROWS * tensor(x).shape[-1]))
    require(is_known(tensor(x).numel() * tensor(weight).shape[0] >= LEAST_WORK))
    return {"input": x, "weight": weight, "bias": bias}
