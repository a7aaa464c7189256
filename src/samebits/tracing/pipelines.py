"""Gets between a pipeline and its callers.

Python looks `__call__` up on the class. So the class gets a wrapper for a while, through which the
calls of its other instances pass untouched.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from ..errors import SamebitsError
from ..support.intercept import Around

_changing = threading.Lock()
_watched: dict[type, dict[int, Around]] = {}  # By class, and by the id of each instance.
_replaced: dict[type, tuple[Any, Any]] = {}  # The wrapper, and the class's own `__call__` or None.


@contextmanager
def watched(pipeline: Any, around: Around) -> Iterator[None]:
    """Has `around` make each call of this pipeline."""
    kind = type(pipeline)
    with _changing:
        instances = _watched.setdefault(kind, {})
        if id(pipeline) in instances:
            raise SamebitsError("the pipeline is being traced already")
        if not instances:
            _wrap(kind, instances)
        instances[id(pipeline)] = around
    try:
        yield
    finally:
        with _changing:
            del instances[id(pipeline)]
            if not instances:
                del _watched[kind]
                _unwrap(kind)


def _wrap(kind: Any, instances: dict[int, Around]) -> None:
    inner = kind.__call__

    @wraps(inner)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        around = instances.get(id(self))
        run = partial(inner, self)
        return around(run, args, kwargs) if around else run(*args, **kwargs)

    _replaced[kind] = call, vars(kind).get("__call__")
    kind.__call__ = call


def _unwrap(kind: Any) -> None:
    wrapper, own = _replaced.pop(kind)
    if vars(kind).get("__call__") is not wrapper:  # Someone has replaced it since.
        return
    if own:
        kind.__call__ = own
    else:
        del kind.__call__
