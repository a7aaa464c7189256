"""The steps that layers are made of. Each calls its op, or runs stock code where the op cannot."""

from .activation import GELU, SILU, Activation
from .attention import attend, project_out, projected
from .interface import Call, Fusion, Timestep
from .loader import family_of, layer
from .modulation import GATES, Vectors, clipped, gate_residual, norm_modulate
from .norms import DIFFUSERS_RMS, FLOAT_LAYER, LAYER, RMS
from .rotary import Heads, norm_rotate, queries_and_keys

__all__ = [
    "DIFFUSERS_RMS",
    "FLOAT_LAYER",
    "GATES",
    "GELU",
    "LAYER",
    "RMS",
    "SILU",
    "Activation",
    "Call",
    "Fusion",
    "Heads",
    "Timestep",
    "Vectors",
    "attend",
    "clipped",
    "family_of",
    "gate_residual",
    "layer",
    "norm_modulate",
    "norm_rotate",
    "project_out",
    "projected",
    "queries_and_keys",
]
