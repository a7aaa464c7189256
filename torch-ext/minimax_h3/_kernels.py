"""The ops, by the repo ids in this build's metadata, which name the org that published it."""

import json
from pathlib import Path

from kernels import get_kernel_dep

_needed = json.loads(Path(__file__).with_name("metadata.json").read_text())["kernel-depends"]
_by_name = {
    entry["repo-id"].partition("/")[2]: get_kernel_dep(entry["repo-id"]) for entry in _needed
}

gate_residual = _by_name["adaln-gate-residual"].gate_residual
norm_modulate = _by_name["adaln-norm-modulate"].norm_modulate
qk_norm_rotary = _by_name["qk-norm-rotary"].qk_norm_rotary
row_gather = _by_name["adaln-row-gather"].row_gather
swiglu = _by_name["swiglu"].swiglu
temporal = _by_name["temporal-attention"]
timestep_sinusoid = _by_name["timestep-sinusoid"].timestep_sinusoid
