"""What stock processors have in common around their norms and rotations."""

from typing import Any

import torch
from torch import Tensor

from .._family import Plan, attention, plan_of
from .._family.diffusers_private import dispatch_options
from .._family.guards import against_processor
from .ops import as_dtype


def runs_stock(plan: Plan, module: Any, processor: str, others: dict[str, Any]) -> bool:
    """`others` are keywords that the layer does not know."""
    return bool(plan.must_run_stock(module) or others or against_processor(module, processor))


def run_stock(module: Any, *arguments: Any, **keywords: Any) -> Any:
    """An attention module's own forward, but with the attention that `patch` was asked for."""
    plan = plan_of(module)
    if plan.attention is None or plan.attention.rests:
        return type(module).forward(module, *arguments, **keywords)
    plan.keep_promise(attention.against_native(module, plan.native))
    if dispatch_options(module.processor)["parallel_config"] is not None:
        plan.keep_promise("this call runs the stock processor, and context parallelism is on")
    with _Redirection(plan):
        return type(module).forward(module, *arguments, **keywords)


class _Redirection(torch.overrides.TorchFunctionMode):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_sdpa = func is torch.nn.functional.scaled_dot_product_attention
        return (self._attend if is_sdpa else func)(*args, **(kwargs or {}))

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *,
        scale: float | None = None,
        **others: Any,
    ) -> Any:
        plan = self._plan
        assert plan.attention
        plan.keep_promise(next((f"it sets {name}" for name in others if others[name]), None))
        plan.keep_promise(plan.attention.against_call(value, attn_mask))
        return plan.attention(query, key, value, attn_mask, scale=scale)


def projected(module: Any, x: Tensor) -> Any:
    """The queries, keys and values of a stream that attends to itself."""
    if module.fused_projections:
        return module.to_qkv(x).chunk(3, dim=-1)
    return module.to_q(x), module.to_k(x), module.to_v(x)


def attend(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """q and k have heads; v and the result are (B, S, width)."""
    v = torch.unflatten(v, 2, (-1, q.shape[3]))
    attended = attention.attend(plan_of(module), module, q, k, v, mask, **options)
    return as_dtype(attended.flatten(2, 3), q.dtype)


def project_out(module: Any, attended: Tensor) -> Any:
    projection, *others = module.to_out
    out = projection(attended)
    return others[0](out) if others else out
