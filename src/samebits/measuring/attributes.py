"""Changes an attribute of one instance for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def temporarily_set(owner: Any, name: str, value: object) -> Iterator[None]:
    """Sets it past any `__setattr__`. Afterwards the instance has its own again, or none."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    try:
        own[name] = value
        yield
    finally:
        own.pop(name, None)
        own.update(before)
