"""What H3 adds to a family: a bias and approximations that follow each call's packed sequence."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from ._steps.interface import SDPA, Attention, Family, Request, Wrapper
from ._steps.requested import TEMPORAL, RequestedAttention, own_policy
from .director import Director
from .orders import Directed, WithTickets

_MODEL = "MiniMaxH3Transformer3DModel"
_CURVE = ("strength", "window", "falloff", "cap")


def follow(family: Family, module: nn.Module, request: Request) -> dict[str, Wrapper]:
    """Gives a whole model the wrappers that read each call's layout and hand it to the blocks."""
    is_model = any(kind.__name__ == _MODEL for kind in type(module).__mro__)
    if not (is_model and (request.changes_attention or request.temporal_bias is not None)):
        return {}
    op = family.optional[TEMPORAL]
    _check_curve(op, request.temporal_bias or {})
    return {"": Director(op, request, own_policy(op, request)), "rope": WithTickets()}


def attention_for(family: Family, request: Request) -> Attention:
    asked = RequestedAttention.of(family, request)
    if not request.is_followed or not (asked.is_temporal or request.temporal_bias is not None):
        return asked
    op = family.optional[TEMPORAL]
    if not asked.is_temporal:
        asked = replace(asked, function=op.attention, is_temporal=True, head_sizes=op.HEAD_SIZES)
    return Directed(
        asked,
        op.run_ticket,
        needs_layout=request.temporal_bias is not None,
        plain=None
        if SDPA.op in family.refused
        else RequestedAttention.of(family, Request("exact")),
        plain_ticket=int(op.ticket_for(op.attention)),
    )


def _check_curve(op: Any, given: Mapping[str, Any]) -> None:
    if unknown := [name for name in given if name not in (*_CURVE, "guide")]:
        raise ValueError(
            f"temporal_bias has no field {unknown[0]!r}; it has {', '.join(_CURVE)} and guide"
        )
    guide = given.get("guide", 0)
    if type(guide) is not int or guide < 0:
        raise ValueError(f"temporal_bias: guide is {guide!r}; expected a whole number from 0")
    try:
        op.TemporalPolicy(0, 1, 1, 2, 1, 1, [0], **{n: given[n] for n in _CURVE if n in given})
    except ValueError as error:
        raise ValueError(str(error).replace("TemporalPolicy", "temporal_bias")) from None
