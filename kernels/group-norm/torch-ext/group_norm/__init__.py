"""GroupNorm, and what surrounds it between two convolutions: torch's bytes, in either layout."""

from .functions import add_bias, group_norm, why_not_fused

__all__ = ["add_bias", "group_norm", "why_not_fused"]
