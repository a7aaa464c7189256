"""Makes small tensors of Python numbers on a GPU, with no wait for it."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class FillingConstants(TorchFunctionMode):
    """Fills what `torch.tensor` would copy from the host, since that copy waits for the stream."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_flat = func is torch.tensor and len(args) == 1 and type(args[0]) in (tuple, list)
        if not is_flat or kwargs.keys() - {"dtype", "device"} or set(map(type, args[0])) != {int}:
            return func(*args, **kwargs)
        options = {"dtype": kwargs.get("dtype"), "device": kwargs.get("device")}
        return torch.stack([torch.full((), number, **options) for number in args[0]])
