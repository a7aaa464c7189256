"""What all model packages share. The originals are in kernels/_shared/family."""

from .family import Family, Layer
from .fusion import Fusion
from .plan import Plan, plan_of

__all__ = ["Family", "Fusion", "Layer", "Plan", "plan_of"]
