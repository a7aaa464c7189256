"""Work in other threads. A ThreadPoolExecutor would refuse it once the main thread has ended."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

T = TypeVar("T")


def start(work: Callable[[], T], turn: AbstractContextManager[object] | None = None) -> Future[T]:
    """Runs `work` in a new thread. It can be cancelled until it has got its `turn`."""
    future: Future[T] = Future()

    def run() -> None:
        with turn or nullcontext():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)

    threading.Thread(target=run, name="samebits", daemon=False).start()
    return future
