"""What stock processors have in common around their norms and rotations."""

import sys
from typing import Any

from torch import Tensor

from .._family import Plan
from .._family.diffusers_private import dispatch_options
from .._family.guards import against_processor


def runs_stock(plan: Plan, module: Any, processor: str, others: dict[str, Any]) -> bool:
    """`others` are keywords that the layer does not know."""
    return bool(plan.must_run_stock(module) or others or against_processor(module, processor))


def projected(module: Any, x: Tensor) -> Any:
    """The queries, keys and values of a stream that attends to itself."""
    if module.fused_projections:
        return module.to_qkv(x).chunk(3, dim=-1)
    return module.to_q(x), module.to_k(x), module.to_v(x)


def attend(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """With the live processor's backend. q and k have heads; v and the result are (B, S, width)."""
    dispatch = sys.modules[type(module.processor).__module__].dispatch_attention_fn
    options = dispatch_options(module.processor) | options
    v = v.unflatten(2, (-1, q.shape[3]))
    attended = dispatch(q, k, v, attn_mask=mask, dropout_p=0.0, is_causal=False, **options)
    return attended.flatten(2, 3).to(q.dtype)


def project_out(module: Any, attended: Tensor) -> Any:
    out = module.to_out[0](attended)
    return module.to_out[1](out) if len(module.to_out) > 1 else out
