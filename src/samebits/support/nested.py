"""Walks the containers in which a forward takes and returns its tensors."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def leaves(
    value: Any,
    path: str = "",
    around: tuple[int, ...] = (),
    *,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yields each value that is no container, or that `is_leaf` takes as one value, with its path.

    `around` has the ids of the containers on the way, since one may hold itself.
    """
    if isinstance(value, (tuple, list, Mapping)) and not (is_leaf and is_leaf(value)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = [(f"{path}[{key!r}]", each) for key, each in items]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        parts = [(f"{path}.{name}", getattr(value, name, None)) for name in names]
    else:
        yield path, value
        return
    if id(value) not in around:
        for inner, each in parts:
            yield from leaves(each, inner, (*around, id(value)), is_leaf=is_leaf)
