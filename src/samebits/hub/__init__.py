"""The kernel hub's protocol from both ends: a client for any hub, and a hub on a local disk."""

import importlib.metadata

from packaging.version import Version

from ..errors import SamebitsError

TOKEN_VARIABLE = "SAMEBITS_HUB_TOKEN"
UPLOAD_LIMIT_MIB = 256
_COMMITS_TO_KERNELS = (2, 3)  # The first huggingface_hub that can.


def require_extra(*distributions: str) -> None:
    """Raises unless these parts of the `hub` extra are installed."""
    for name in distributions:
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            problem = f"{name} is not installed"
        else:
            if name != "huggingface-hub" or Version(version).release >= _COMMITS_TO_KERNELS:
                continue
            problem = f"{name} {version} cannot commit to a kernel repository"
        raise SamebitsError(f"{problem}; install samebits with its `hub` extra")
