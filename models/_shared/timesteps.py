"""A layer for diffusers' `Timesteps`, for a package that depends on timestep-sinusoid.

Stock takes a dozen launches for it, before the first block, while the GPU has nothing else to do.
"""

from typing import Any

import torch
from torch import Tensor

from .interface import Call, Fusion
from .loader import layer
from .tensors import DTYPES, PLAIN

_OP = "timestep-sinusoid"
_DTYPES = (*DTYPES, torch.float64, torch.int64, torch.int32)


class _Sinusoid:
    kind = None
    fusions = (Fusion(_OP, ("exp", "sin", "cos", "mul.Tensor", "div.Tensor")),)

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        if type(x) not in PLAIN or not (x.is_cuda or x.is_cpu):
            return "the timesteps are not a plain tensor on the CPU or a CUDA GPU"
        if x.dim() != 1 or x.dtype not in _DTYPES:
            return "the timesteps are not a vector of a usual dtype"
        return call.refused[x.is_cuda].get(_OP)


_SINUSOID = _Sinusoid()


@layer("diffusers.models.embeddings", {"": _SINUSOID})
def Timesteps(self: Any, call: Call, timesteps: Tensor) -> Any:
    if _SINUSOID.why_not(call, self, None, timesteps):
        return NotImplemented
    options = self.flip_sin_to_cos, self.downscale_freq_shift, self.scale
    return call.ops[_OP].timestep_sinusoid(timesteps, self.num_channels, *options)
