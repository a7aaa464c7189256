"""Attention in a call with no cached keys, where each segment of rows sees only those so far."""

import sys
from typing import Any

import torch
from torch import Tensor

from ._steps import Call, attend
from ._steps.interface import parallel_config
from .heads import HOME

Segments = list[tuple[int, int, bool]]  # Before the target: a start, an end, and whether of text.


def _attend(call: Call, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Any:
    """Takes the process's backend, as stock does for segments. `attend` takes the processor's."""
    dispatch, processor = sys.modules["diffusers.models.attention_dispatch"], module.processor
    default = dispatch._AttentionBackendRegistry.get_active_backend()[0]
    is_default = processor._attention_backend is None or processor._attention_backend == default
    if call.repeatable and not is_default:
        raise RuntimeError(
            "the model cannot be repeatable: a call with no cached keys takes the process's "
            f"attention backend, which is {default.value}, and not native"
        )
    if is_default or call.attention:
        return attend(call, module, q, k, v, mask)
    options = {"attn_mask": mask, "backend": None, "parallel_config": parallel_config(processor)}
    out = sys.modules[HOME].dispatch_attention_fn(q, k, v.view(k.shape), dropout_p=0.0, **options)
    return out.flatten(2, 3).type_as(q)


def attend_by_segment(
    call: Call,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    segments: Segments,
    key_valid: Tensor | None,
) -> Tensor:
    """Attends causally in text, and within an image in full. Only the target is approximated."""
    exact = call if call.repeatable else call._replace(attention=None)
    valid = None if key_valid is None else key_valid[:, None, None, :]
    parts, end = [], 0
    for start, end, is_text in segments:
        mask = None if valid is None else valid[..., :end]
        if is_text:
            causal = torch.ones(1, 1, end - start, end, dtype=torch.bool, device=q.device).tril(
                start
            )
            mask = causal if mask is None else causal & mask
        parts.append(_attend(exact, module, q[:, start:end], k[:, :end], v[:, :end], mask))
    return torch.cat([*parts, _attend(call, module, q[:, end:], k, v, valid)], dim=1)
