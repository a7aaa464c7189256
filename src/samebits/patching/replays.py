"""Gives a model's blocks their replay, and tells that which of a patch's parts it can repeat."""

from collections.abc import Mapping
from typing import Any

from ..hosts import transformers_models
from ..replaying.block import Replay
from ..replaying.known_code import is_known
from ..replaying.layout import Unknown
from ..replaying.pace import Pace
from ..replaying.state import ATTRIBUTE
from ..stock.snapshot import FunctionSnapshot
from ..support.weak_methods import function_of, is_weak
from .binding import Binding, binding_of, forward
from .blocks import blocks_in
from .options import Options
from .swaps import put_forward


def add_replays(model: Any, options: Mapping[Any, Options]) -> None:
    """Takes the options of each module. A block that is patched alone is its own model.

    A stage of a U-Net gets one too. Its blocks' own are used where the stage cannot be replayed.
    """
    blocks = list(dict(blocks_in(model, stages=True)).values()) or [model]
    pace, bindings = Pace(len(blocks)), filter(None, map(binding_of, model.modules()))
    transformers_models.note_served(each.bound.layer.kind.partition(":")[0] for each in bindings)
    for block in blocks:
        if block not in options or not options[block].replay:
            continue
        if binding_of(block) is None:
            is_stock = is_known(type(block)) and "forward" not in vars(block)
            if not (is_stock and any(map(binding_of, block.modules()))):
                continue
            put_forward(block)
        vars(block)[ATTRIBUTE] = Replay(pace, _vet, is_repeatable=options[block].repeatable)


def replay_of(module: Any) -> Replay | None:
    replay: Replay | None = vars(module).get(ATTRIBUTE)
    return replay


def _vet(name: str, value: Any) -> tuple[FunctionSnapshot, ...] | None:
    if isinstance(value, Binding):
        request = value.attention and value.attention.request
        if request and (request.changes_attention or request.is_followed or request.steps):
            raise Unknown("its attention depends on the request")
        return tuple(filter(None, (value.bound.functions, value.bound.native)))
    is_ours = is_weak(value) and (name != "forward" or function_of(value) is forward)
    return () if is_ours or isinstance(value, Options) else None
