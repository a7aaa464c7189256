"""What H3 adds to a family: a bias and approximations that follow each call's packed sequence."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ._family import Family
from ._family.attention import SDPA, TEMPORAL, Attention
from .director import Director
from .orders import Directed, with_tickets

_MODEL = "MiniMaxH3Transformer3DModel"
_CURVE = ("strength", "window", "falloff", "cap")


class TemporalFamily(Family):
    def surroundings(
        self, modules: Mapping[str, Any], request: Any
    ) -> dict[str, Callable[..., Any]]:
        if "attention" not in request.needs and "temporal_bias" not in request.needs:
            return {}
        op = self.optional[TEMPORAL]
        policy = request.policy and op.TemporalPolicy(**asdict(request.policy))
        _check_curve(op, request.temporal_bias or {})
        found: dict[str, Callable[..., Any]] = {}
        for name, module in modules.items():
            if any(kind.__name__ == _MODEL for kind in type(module).__mro__):
                found[name] = Director(op, request, policy)
                found[f"{name}.rope".lstrip(".")] = partial(with_tickets, module)
        if request.temporal_bias is not None and not found:
            raise ValueError(
                f"temporal_bias reads the inputs of a {_MODEL}; patch that or its pipeline, or "
                "give these blocks a policy="
            )
        return found

    def _attention(self, request: Any, processors: tuple[str, ...]) -> Attention:
        """The director counts the steps here, since an early one keeps its bias."""
        asked = replace(super()._attention(request, processors), steps=None)
        if not request.is_surrounded or (asked.temporal is None and request.temporal_bias is None):
            return asked
        op = self.optional[TEMPORAL]
        plain = replace(asked, temporal=None, kind="exact", policy=None, options={})
        return Directed(
            **vars(replace(asked, temporal=asked.temporal or op.attention)),
            run_ticket=op.run_ticket,
            curve=request.temporal_bias,
            plain=None if SDPA.op in self.refused else plain,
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
