"""Code that runs around a module's forward, where a layer would run in its place.

It needs nothing of that forward, so it goes around whichever is innermost, such as the one in which
accelerate's `prepare` turns on autocast.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pickle import PicklingError
from typing import Any

from .forwards import innermost

Step = Callable[..., Any]  # It takes the forward, and then that forward's arguments.

_ATTRIBUTE = "_samebits_surrounding"


@dataclass(frozen=True)
class _Surrounding:
    """`steps` begin with the outermost. Only the functions that have this `mark` run them."""

    steps: tuple[Step, ...]
    mark: Callable[[], None]

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise PicklingError(
            "a pickle would lose this model's patch, and with it its bytes; save the state dict, "
            "or unpatch the model first"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Surrounding":
        return _Surrounding(copy.deepcopy(self.steps, memo), self.mark)


def surround(module: Any, steps: Sequence[Step]) -> None:
    """The module must have an innermost forward."""
    slot = innermost(module)
    assert slot
    surrounding = _Surrounding(tuple(steps), lambda: None)
    is_bare = slot.holder is module and "forward" not in vars(module)
    forward = _around(slot.function, surrounding.mark, follows_class=is_bare)
    # accelerate's `unwrap_model` follows this attribute to its end, and makes that the forward.
    forward.__wrapped__ = _around(type(module).forward, surrounding.mark, follows_class=False)
    setattr(module, _ATTRIBUTE, surrounding)
    slot.put(forward)


def uncover(module: Any) -> None:
    """Where another wrapper has come since, the function stays beneath it, and does nothing."""
    if vars(module).pop(_ATTRIBUTE, None) is None:
        return
    slot = innermost(module)
    if slot and _is_ours(slot.function):
        slot.put(slot.function.surrounds or type(module).forward)


@contextmanager
def with_steps(module: Any, steps: Sequence[Step]) -> Iterator[None]:
    """For a while, these run in place of those of a module that is surrounded."""
    surrounding = vars(module).pop(_ATTRIBUTE)
    meanwhile = replace(surrounding, steps=tuple(steps)) if steps else None
    if meanwhile:
        setattr(module, _ATTRIBUTE, meanwhile)
    try:
        yield
    finally:
        if vars(module).get(_ATTRIBUTE) is meanwhile:  # Or it has been patched or unpatched since.
            setattr(module, _ATTRIBUTE, surrounding)


def steps_around(module: Any) -> tuple[Step, ...]:
    surrounding = vars(module).get(_ATTRIBUTE)
    return surrounding.steps if surrounding else ()


def is_batch_invariant(module: Any) -> bool:
    return any(hasattr(step, "batch") for step in steps_around(module))


def counts_steps(module: Any) -> bool:
    """Of a denoising, for `exact_steps`."""
    return any(getattr(step, "steps", None) for step in steps_around(module))


def _around(inner: Any, mark: object, *, follows_class: bool) -> Any:
    """With `follows_class` it surrounds whichever forward the class has at the time of a call."""
    fixed = None if follows_class else inner

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call: Callable[..., Any] = partial(fixed or type(self).forward, self)
        surrounding = getattr(self, _ATTRIBUTE, None)
        if surrounding is not None and surrounding.mark is mark:
            for step in reversed(surrounding.steps):
                call = partial(step, call)
        return call(*args, **kwargs)

    # Pipelines pick the arguments that they pass by the signature.
    vars(forward).update(__signature__=inspect.signature(inner), surrounds=fixed)
    return forward


def _is_ours(function: Any) -> bool:
    """By its code, since functools.wraps copies attributes."""
    return getattr(function, "__globals__", None) is globals()
