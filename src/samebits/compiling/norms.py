"""For a patterns.py: reads a norm of the last axis, whether it is torch's or is written out."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .chains import Chain, has_shape, require, tensor


class Norm(NamedTuple):
    """A norm and its arguments. Its tensors have the dtype of its result.

    Attributes:
        kind: "layer" or "rms" for torch's. "diffusers_rms" takes the mean in float32, and rounds
            before the weight, as diffusers and transformers do.
    """

    kind: str
    x: Node
    eps: Any
    weight: Node | None = None
    bias: Node | None = None

    def fixed_eps(self) -> float:
        """Returns eps as a number. Another value then compiles a dynamic graph anew."""
        value = self.eps.meta.get("example_value") if isinstance(self.eps, Node) else self.eps
        require(isinstance(value, float | torch.SymFloat) and not has_free_unbacked_symbols(value))
        return float(value)  # type: ignore[arg-type]


def read_norm(chain: Chain, node: Node) -> Norm:
    def weighted(normed: Node, weight: Node) -> Norm:
        require(tensor(weight).dim() == 1 and tensor(normed).dtype == like.dtype)
        return _written_out(chain, normed)._replace(weight=weight)

    like = tensor(node)
    norm = chain.first_of(
        partial(_layer, chain, node),
        partial(_rms, chain, node),
        partial(chain.commuting, node, "mul", weighted),
        partial(_written_out, chain, node),
    )
    vectors = [each for each in (norm.weight, norm.bias) if each is not None]
    require(all(tensor(each).dtype == like.dtype for each in (norm.x, *vectors)))
    require(has_shape(norm.x, like.shape) and all(has_shape(v, like.shape[-1:]) for v in vectors))
    return norm


def _layer(chain: Chain, node: Node) -> Norm:
    x, shape, weight, bias, eps = chain.call(
        node, "layer_norm", input=None, normalized_shape=None, weight=None, bias=None, eps=1e-5
    )
    require(isinstance(shape, tuple | list) and len(shape) == 1)
    return Norm("layer", x, eps, weight, bias)


def _rms(chain: Chain, node: Node) -> Norm:
    x, shape, weight, eps = chain.call(
        node, "rms_norm", input=None, normalized_shape=None, weight=None, eps=None
    )
    require(isinstance(shape, tuple | list) and len(shape) == 1)
    return Norm("rms", x, eps, weight)


def _written_out(chain: Chain, node: Node) -> Norm:
    """Reads `x * rsqrt(x.float().pow(2).mean(-1, True) + eps)`, where x may be that float."""

    def read(x: Node, factor: Node) -> Norm:
        (total,) = chain.call(factor, "rsqrt", input=None)
        mean, eps = chain.call(total, "add", input=None, other=None)
        square, axis, keeps = chain.call(mean, "mean", input=None, dim=None, keepdim=False)
        wide, power = chain.call(square, "pow", input=None, exponent=None)
        source = chain.cast(wide, torch.float32)
        require((axis, keeps, power) == (-1, True, 2) and x in (source, wide))
        return Norm("diffusers_rms", source, eps)

    product = chain.cast(node, tensor(node).dtype)
    require(tensor(product).dtype == torch.float32)
    return chain.commuting(product, "mul", read)
