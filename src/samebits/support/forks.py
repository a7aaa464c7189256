"""Locks that a fork waits for.

A child has only the thread that forked. A lock that another thread held then, such as Python's on
a module that is being imported, would stay locked in the child for good.
"""

# These register handlers of their own, which must run after ours: a holder of LOADING needs them.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import filelock  # noqa: F401

LOADING = threading.RLock()
"""Held to import or check a kernel. It is free while a compiler runs."""

PRINTING = threading.RLock()


def on_fork(**handlers: Callable[[], object]) -> None:
    """Calls `os.register_at_fork` on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


# Handlers run in reverse before a fork, so LOADING is taken first, as everywhere else.
for _lock in (PRINTING, LOADING):
    on_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Without the lock that Python 3.11's shares among all the instances of a class."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = nullcontext()
