"""RMSNorm and MiniMax-H3's rotary embedding of q and k: eager's bytes, in one launch."""

from . import _fakes, _gradients
from .functions import qk_norm_rotary

_fakes.register()
_gradients.register()

COLUMNS = 4
MAX_HEAD_SIZE = 512

__all__ = ["COLUMNS", "MAX_HEAD_SIZE", "qk_norm_rotary"]
