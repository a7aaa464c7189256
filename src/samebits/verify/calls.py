"""Watches which torch ops a piece of code calls, its backward included."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class Calls(TorchDispatchMode):
    """`last` has the arguments and keyword arguments of each op's last call."""

    def __init__(self) -> None:
        super().__init__()
        self.last: dict[Any, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.last[func] = (args, kwargs or {})
        return func(*args, **(kwargs or {}))
