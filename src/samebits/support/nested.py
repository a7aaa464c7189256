"""Walks the containers in which a forward takes and returns its tensors."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any


def leaves(value: Any, path: str = "", around: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """`around` has the ids of the containers on the way, since one may hold itself."""
    if id(value) in around:
        return
    around = *around, id(value)
    if isinstance(value, (tuple, list, Mapping)):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(each, f"{path}[{key!r}]", around)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from leaves(getattr(value, field.name, None), f"{path}.{field.name}", around)
    else:
        yield path, value
