"""What stock processors have in common around their norms and rotations."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .interface import PARALLEL_CONFIG, SDPA, Call
from .linears import DROPOUT, linears
from .projections import project, project_each

GENERIC = "diffusers.models.attention_processor"  # Its `Attention` serves several families.

# The parts that `projected` and `project_out` skip.
PROJECTIONS = {**linears("to_q", "to_k", "to_v", "to_qkv", "to_out.0"), "to_out.1": DROPOUT}


def projected(call: Call, module: Any, x: Tensor) -> Any:
    """Returns the queries, keys and values of a stream that attends to itself."""
    if module.fused_projections:
        return project_each(call, x, module.to_qkv)[0].chunk(3, dim=-1)
    three = [{"module": each, "input": x} for each in (module.to_q, module.to_k, module.to_v)]
    return project(call, *three, *(call.beside or ()))[:3]


def attend(
    call: Call,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    seen: Tensor | None = None,
    is_local: bool = False,
    context: Any = None,
    has_backends: bool = True,
) -> Any:
    """Runs attention. q and k are (B, S, heads, head size); v and the result are (B, S, width).

    Args:
        seen: (B, S), for a mask that hides both the rows and the columns of its Falses.
        is_local: The keys are not divided among ranks under context parallelism.
        context: For the attention that `patch` was asked for.
        has_backends: False for a stock processor that calls torch's SDPA itself.
    """
    processor, v = module.processor, torch.unflatten(v, 2, (-1, q.shape[3]))
    config = None if is_local else getattr(processor, PARALLEL_CONFIG, None)
    is_ours = call.is_native and config is None and SDPA.op not in call.refused[v.is_cuda]
    if (is_ours or call.attention) and mask is not None and mask.shape == k.shape[:2]:
        mask = mask[:, None, None]  # As diffusers reads it.
    if call.attention:
        out = call.attention(call, config, q, k, v, mask, seen, context)
    elif is_ours:
        by_head = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        out = call.ops[SDPA.op].attention(*by_head, mask, seen=seen).transpose(1, 2)
    elif not has_backends:
        by_head = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        out = functional.scaled_dot_product_attention(*by_head, mask).transpose(1, 2)
    else:
        out = sys.modules[type(processor).__module__].dispatch_attention_fn(
            *(q, k, v),
            attn_mask=mask if seen is None else seen[:, None, None] & seen[:, None, :, None],
            dropout_p=0.0,
            is_causal=False,
            backend=getattr(processor, "_attention_backend", None),
            parallel_config=config,
        )
    # `to` takes ten times as long to find that it has nothing to do.
    return out.flatten(2, 3) if out.dtype == q.dtype else out.flatten(2, 3).to(q.dtype)


def project_out(
    call: Call, module: Any, attended: Tensor, of_text: Any = None, *, text_first: bool = False
) -> Any:
    """Passes a stream through `to_out`, and any second through `to_add_out`. They may be branches.

    `text_first` is stock's order of the two calls, which decides the masks of a LoRA's dropout.
    """
    projection, *others = module.to_out
    both = [first := {"module": projection, "input": attended, "call": call}]
    if of_text is not None:
        both.append({"module": module.to_add_out, "input": of_text, "call": call})
    if not (call.unskippable or (others and others[0].training and others[0].p)):
        found = project(call, *both) if call.beside is None else both  # As `for_the_caller`.
        return found[0] if of_text is None else tuple(found)
    if text_first:
        project(call, *both[1:])
    (out,) = project(call, first)
    out = others[0](out) if others else out
    return out if of_text is None else (out, *project(call, both[1]))
