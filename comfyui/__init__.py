"""A node pack for ComfyUI. README.md says how to install it."""

from .attention import Attention
from .node import TemporalBias

NODE_CLASS_MAPPINGS = {"SamebitsH3TemporalBias": TemporalBias, "SamebitsAttention": Attention}
NODE_DISPLAY_NAME_MAPPINGS = {
    "SamebitsH3TemporalBias": "MiniMax-H3 Temporal Bias (samebits)",
    "SamebitsAttention": "Attention (samebits)",
}

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
