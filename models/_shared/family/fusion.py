"""An op that does the work of some of torch's kernels, and so must know if those were replaced."""

import torch
from torch import Tensor

from .torch_private import PYTHON_KERNELS, count_function_modes, function_modes


class Fusion:
    """An op, and the ATen kernels whose work it does, each as "NAME.OVERLOAD"."""

    def __init__(self, op: str, *kernels: str) -> None:
        self.op = op
        shared = ("Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd")
        self._entries = {
            device == "CUDA": {
                f"aten/{kernel}/{key}"
                for kernel in kernels
                for key in (device, f"Autograd{device}", *shared, "")
            }
            for device in ("CPU", "CUDA")
        }

    def overridden(self, on_gpu: bool) -> str | None:
        """torch itself swaps in other kernels where it finds packages like nvidia-cutlass-dsl."""
        if PYTHON_KERNELS.isdisjoint(self._entries[on_gpu]):
            return None
        name = min(PYTHON_KERNELS & self._entries[on_gpu]).split("/")[1]
        return f"torch's {name} kernel has been replaced by another library's"

    def against(self, x: Tensor) -> str | None:
        """For one call. torch's own function modes, such as a default device, change no result."""
        if torch.compiler.is_compiling():
            return None
        for mode in function_modes() if count_function_modes() else ():
            if not type(mode).__module__.startswith("torch."):
                return f"the function mode {type(mode).__name__} may replace torch's functions"
        return self.overridden(x.is_cuda)
