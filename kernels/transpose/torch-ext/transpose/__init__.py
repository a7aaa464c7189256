"""A copy that swaps the last two axes, at nearly the speed of a plain one."""

from .functions import transpose

__all__ = ["transpose"]
