"""Fast GPU kernels that give the same bits as the PyTorch code they replace."""

from .errors import SamebitsError, VerificationError
from .load import get_kernel

__all__ = ["SamebitsError", "VerificationError", "get_kernel"]
