"""What group-norm stands in for under torch.compile: `silu(group_norm(x))`, or the norm alone."""

from functools import partial
from typing import Any

import torch
from torch.fx import Node

from samebits.compiling.chains import Chain, Unlike, activations, require, tensor
from samebits.compiling.patterns import Match


def match(node: Node) -> Match | None:
    chain = Chain()
    try:
        require(activations(node, 3, 4, 5).is_cuda)  # On the CPU the op is torch's own.
        found = chain.first_of(partial(_activated, chain, node), partial(_norm, chain, node))
    except Unlike:
        return None
    return Match(group_norm, found, chain.before(node))


def group_norm(op: Any, **arguments: Any) -> Any:
    return op.group_norm(**arguments)


def _activated(chain: Chain, node: Node) -> dict[str, Any]:
    normed, inplace = chain.call(node, "silu", input=None, inplace=False)
    require(not inplace and isinstance(normed, Node) and len(normed.users) == 1)
    return _norm(chain, normed) | {"activation": "silu"}


def _norm(chain: Chain, node: Node) -> dict[str, Any]:
    x, groups, weight, bias, eps = chain.call(
        node, "group_norm", input=None, num_groups=None, weight=None, bias=None, eps=1e-5
    )
    tensors = [tensor(each) for each in (x, weight, bias) if each is not None]
    require(len(tensors) > 1 and all(each.dtype == tensor(node).dtype for each in tensors))
    require(not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)))
    require(isinstance(groups, int) and isinstance(eps, float))
    return {"input": x, "num_groups": groups, "weight": weight, "bias": bias, "eps": eps}
