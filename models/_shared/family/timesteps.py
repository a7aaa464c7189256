"""A layer for diffusers' `Timesteps`, for a package that depends on timestep-sinusoid.

Stock takes a dozen launches for it, before the first block, while the GPU has nothing else to do.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .dependencies import OPS
from .family import Layer
from .fusion import Fusion
from .guards import DTYPES, PLAIN
from .plan import Plan, plan_of

_HOME = "diffusers.models.embeddings"
_SINUSOID = Fusion("timestep-sinusoid", "exp", "sin", "cos", "mul.Tensor", "div.Tensor")
_DTYPES = (*DTYPES, torch.float64, torch.int64, torch.int32)
_sinusoid = OPS[_SINUSOID.op].timestep_sinusoid


def _against(plan: Plan, timesteps: Tensor) -> str | None:
    if type(timesteps) not in PLAIN or not (timesteps.is_cuda or timesteps.is_cpu):
        return "the timesteps are not a plain tensor on the CPU or a CUDA GPU"
    if timesteps.dim() != 1 or timesteps.dtype not in _DTYPES:
        return "the timesteps are not a vector of a usual dtype"
    return plan.against(_SINUSOID, timesteps)


class Timesteps(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, timesteps: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or _against(plan, timesteps):
            return type(self).forward(self, timesteps)
        options = self.flip_sin_to_cos, self.downscale_freq_shift, self.scale
        return _sinusoid(timesteps, self.num_channels, *options)


TIMESTEPS = Layer(
    f"{_HOME}:Timesteps",
    Timesteps.forward,
    skips=(f"{_HOME}:get_timestep_embedding", "torch:exp", "torch:sin", "torch:cos"),
    follows=(
        *("num_channels", "flip_sin_to_cos", "downscale_freq_shift", "scale"),
        "embedding_dim % 2 == 1",
    ),
    fusions=(_SINUSOID,),
    parts=lambda _, plan, x: {"": _against(plan, x)},
)
