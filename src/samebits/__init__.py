"""Fast GPU kernels that give the same bits as the PyTorch code they replace."""

from .compiling import compile_report
from .errors import SamebitsError, VerificationError
from .loading import get_kernel
from .measuring import measure
from .patching import patch, unpatch
from .placing import place, unplace
from .switches import register
from .tracing import diff, trace

__all__ = [
    "SamebitsError",
    "VerificationError",
    "compile_report",
    "diff",
    "get_kernel",
    "measure",
    "patch",
    "place",
    "register",
    "trace",
    "unpatch",
    "unplace",
]
