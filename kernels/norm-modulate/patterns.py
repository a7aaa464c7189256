"""What norm-modulate stands in for under torch.compile: `norm(x) * factor + shift`."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from samebits.compiling.patterns import Match, is_known, operands, tensor_of

# For each function: what the op calls it, and its parameters with their defaults.
LAYER = (
    "layer",
    {"input": None, "normalized_shape": None, "weight": None, "bias": None, "eps": 1e-5},
)
RMS = "rms", {"input": None, "normalized_shape": None, "weight": None, "eps": None}
NORMS: dict[Any, tuple[str, dict[str, Any]]] = {
    torch.nn.functional.layer_norm: LAYER,
    torch.nn.functional.rms_norm: RMS,
    torch.rms_norm: RMS,
}
DTYPES = torch.bfloat16, torch.float16, torch.float32
COLUMNS, MAX_WIDTH = 8, 8192


def match(node: Node) -> Match | None:
    for product, shift in operands(node, "add"):
        for norm, factor in operands(product, "mul"):
            if isinstance(norm, Node) and norm.target in NORMS:
                return _modulated(node, product, norm, shift, factor)
    return None


def _modulated(node: Node, product: Node, norm: Node, shift: Any, factor: Any) -> Match | None:
    kind, defaults = NORMS[norm.target]
    given = defaults | dict(zip(defaults, norm.args, strict=False)) | dict(norm.kwargs)
    x, weight, bias = given["input"], given["weight"], given.get("bias")
    replaces = [product, norm]
    scale = next((other for one, other in operands(factor, "add") if one == 1), None)
    if scale is not None and len(factor.users) == 1:
        replaces.append(factor)
    else:
        scale = factor

    like, shape = tensor_of(x), given["normalized_shape"]
    if like is None or type(given["eps"]) is not float or (bias is not None and weight is None):
        return None
    others = [node, norm, shift, scale, *(each for each in (weight, bias) if each is not None)]
    if not (_is_served(like, shape) and all(_is_like(tensor_of(each), like) for each in others)):
        return None
    rows = [_rows_of(tensor_of(each), like) for each in (shift, scale)]
    if None in rows or (weight is not None and rows[1] != 1):
        return None
    arguments = {"x": x, "shift": shift, "scale": scale, "weight": weight, "bias": bias}
    options = {"norm": kind, "eps": given["eps"], "add_one": scale is not factor}
    return Match("norm_modulate", arguments | options, replaces)


def _is_served(x: Tensor, shape: Any) -> bool:
    if x.dim() != 3 or x.dtype not in DTYPES or not (x.is_cpu or x.is_cuda):
        return False
    if not (isinstance(shape, tuple | list) and len(shape) == 1 and type(shape[0]) is int):
        return False
    return shape[0] % COLUMNS == 0 and 0 < shape[0] <= MAX_WIDTH and is_known(x.stride(-1) == 1)


def _is_like(tensor: Tensor | None, x: Tensor) -> bool:
    return tensor is not None and (tensor.dtype, tensor.device) == (x.dtype, x.device)


def _rows_of(vectors: Any, x: Tensor) -> int | None:
    """1 for a vector per sample, 2 for one per row, and None for any other shape."""
    if vectors.dim() != 3 or not all(is_known(vectors.shape[i] == x.shape[i]) for i in (0, 2)):
        return None
    if is_known(vectors.shape[1] == 1):
        return 1
    return 2 if is_known(vectors.shape[1] == x.shape[1]) else None
