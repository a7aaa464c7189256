"""The steps that most transformer blocks are made of. The originals are in models/_shared/blocks.

A step calls its op, or runs the stock code if one function gives a reason against that.
"""

from .activation import GELU, SILU
from .attention import attend, project_out, projected, run_stock, runs_stock
from .describe import activation_layer, attention_layer, block_layer
from .methods import Method
from .modulation import Vectors, branch_off, clipped, gate_residual, norm_modulate
from .norms import DIFFUSERS_RMS, FLOAT_LAYER, LAYER, RMS
from .rotary import Heads, norm_rotate, queries_and_keys

__all__ = [
    "DIFFUSERS_RMS",
    "FLOAT_LAYER",
    "GELU",
    "LAYER",
    "RMS",
    "SILU",
    "Heads",
    "Method",
    "Vectors",
    "activation_layer",
    "attend",
    "attention_layer",
    "block_layer",
    "branch_off",
    "clipped",
    "gate_residual",
    "norm_modulate",
    "norm_rotate",
    "project_out",
    "projected",
    "queries_and_keys",
    "run_stock",
    "runs_stock",
]
