"""The steps that layers are made of. Each calls its op, or runs stock code where the op cannot."""

from .activation import GELU, SILU, Activation
from .attention import PROJECTIONS, attend, project_out, projected
from .feed_forwards import feed_forward_parts, feed_forwards, gated
from .interface import Call, Fusion, Timestep
from .linears import linears
from .loader import family_of, layer
from .modulation import GATES, Vectors, clipped, gate_residual, norm_modulate
from .norms import DIFFUSERS_RMS, FLOAT_LAYER, LAYER, RMS
from .projections import added, deferred, for_the_caller, project, project_each
from .rotary import Heads, norm_rotate, queries_and_keys

__all__ = [
    "DIFFUSERS_RMS",
    "FLOAT_LAYER",
    "GATES",
    "GELU",
    "LAYER",
    "PROJECTIONS",
    "RMS",
    "SILU",
    "Activation",
    "Call",
    "Fusion",
    "Heads",
    "Timestep",
    "Vectors",
    "added",
    "attend",
    "clipped",
    "deferred",
    "family_of",
    "feed_forward_parts",
    "feed_forwards",
    "for_the_caller",
    "gate_residual",
    "gated",
    "layer",
    "linears",
    "norm_modulate",
    "norm_rotate",
    "project",
    "project_each",
    "project_out",
    "projected",
    "queries_and_keys",
]
