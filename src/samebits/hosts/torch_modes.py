"""The function modes that are active in this thread, which torch keeps under private names."""

import torch
from torch.utils._device import DeviceContext


def has_function_mode() -> bool:
    """Tells whether any is active but that of a default device. A compiler can trace this."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode) is not DeviceContext for mode in modes)
