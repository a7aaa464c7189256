"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._op import FORWARD


def timestep_sinusoid(
    timesteps: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: float = 10000,
) -> Tensor:
    """Returns what diffusers' `get_timestep_embedding` does: (N, embedding_dim) in float32.

    Args:
        timesteps: (N,) in an integer or floating-point dtype.
        embedding_dim: The width. Its half is the number of frequencies; an odd one ends in zeros.
        flip_sin_to_cos: Put the cosines before the sines.
        downscale_freq_shift: Frequency i is `max_period ** (-i / (half - downscale_freq_shift))`.
        scale: A factor on every angle.
        max_period: See `downscale_freq_shift`.
    """
    if type(scale) not in (int, float) and isinstance(scale, Tensor) and scale.requires_grad:
        raise ValueError("timestep_sinusoid: scale requires a gradient; expected a plain number")
    options = flip_sin_to_cos, downscale_freq_shift, scale, max_period
    embedding: Tensor = call(FORWARD, (timesteps,), embedding_dim, *options)
    return embedding
