"""Layers for `kernels.kernelize`."""

from torch import Tensor, nn

from .functions import timestep_sinusoid


class Timesteps(nn.Module):
    """The forward of diffusers' `Timesteps`, which holds these attributes."""

    has_backward = True
    can_torch_compile = True

    num_channels: int
    flip_sin_to_cos: bool
    downscale_freq_shift: float
    scale: float

    def forward(self, timesteps: Tensor) -> Tensor:
        return timestep_sinusoid(
            timesteps,
            self.num_channels,
            self.flip_sin_to_cos,
            self.downscale_freq_shift,
            self.scale,
        )
