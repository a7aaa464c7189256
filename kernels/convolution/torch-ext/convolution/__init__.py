"""Convolutions with the bytes of torch's, by a kernel for Hopper or by cuDNN with channels last."""

from ._plans import Plan, plan
from .functions import conv2d, conv3d

__all__ = ["Plan", "conv2d", "conv3d", "plan"]
