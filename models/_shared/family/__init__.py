"""What all model packages share. The originals are in models/_shared/family."""

from .family import Family, Layer
from .fusion import Fusion
from .plan import Plan, plan_of
from .steps import Timestep

__all__ = ["Family", "Fusion", "Layer", "Plan", "Timestep", "plan_of"]
