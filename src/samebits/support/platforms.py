"""Refuses the systems and the builds of torch that the kernels are not written for."""

import sys

from packaging.version import Version

from ..errors import SamebitsError

OLDEST_TORCH = (2, 10)


def require_linux() -> None:
    system: str = sys.platform
    if system != "linux":
        cure = "use WSL" if system == "win32" else "use a Linux machine or container"
        raise SamebitsError(f"samebits runs on Linux only, and this is {system}; {cure}")


def require_supported_torch() -> None:
    """Checks torch's release. pip is told no bound, since it would replace torch to meet one."""
    import torch

    if Version(torch.__version__).release < OLDEST_TORCH:
        raise SamebitsError(
            "samebits needs torch {}.{} or later, ".format(*OLDEST_TORCH)
            + f"and this is {torch.__version__}; upgrade torch"
        )


def require_no_amd_gpu() -> None:
    """Raises under ROCm, whose tensors say "cuda" too and so would reach kernels for the CPU."""
    import torch

    if torch.version.hip and torch.cuda.is_available():
        raise SamebitsError(
            f"samebits has no kernels for AMD GPUs, and torch {torch.__version__} is built for "
            "ROCm; to use the CPU, set HIP_VISIBLE_DEVICES=-1"
        )
