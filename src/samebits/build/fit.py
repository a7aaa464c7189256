"""Which variants can run on this machine, and which architectures a build for it needs."""

from collections.abc import Sequence

from ..errors import SamebitsError
from ..packages.package import Package
from ..support.kernels_private import fitting
from .recipe import capability
from .toolchain import Release

__all__ = ["archs_here", "fitting", "runs_here", "runs_on"]


def gpus() -> list[Release]:
    """Lists each GPU's capability, that of the current one first."""
    import torch

    if not torch.cuda.is_available():
        return []
    indices = [torch.cuda.current_device(), *range(torch.cuda.device_count())]
    return list(dict.fromkeys(torch.cuda.get_device_capability(index) for index in indices))


def runs_here(archs: Sequence[str]) -> bool:
    """Tells if these architectures serve every GPU here. A variant for the CPU has none."""
    return not archs or all(runs_on(archs, gpu) for gpu in gpus())


def archs_here(package: Package) -> list[str]:
    """Picks, for each GPU that the package serves, the best architecture that it lists.

    It must serve the current GPU. Another, such as an old card for the display, may be left out.
    """
    lists = [kernel.cuda_capabilities for kernel in package.manifest.kernels("cuda")]
    listed = sorted({arch for archs in lists for arch in archs}, key=capability)
    present = gpus()
    if listed and present and not runs_on(listed, present[0]):
        raise SamebitsError(
            f"{package.name} does not support this GPU, whose compute capability is "
            f"{'{}.{}'.format(*present[0])}; it is written for {', '.join(listed)}\n"
            "Choose another GPU with CUDA_VISIBLE_DEVICES, or leave that empty to use the CPU"
        )
    chosen = set()
    for archs in lists:
        fits = ([arch for arch in archs if runs_on([arch], gpu)] for gpu in present)
        # Every kernel is linked in, also one that is for other GPUs.
        chosen |= {max(found, key=capability) for found in fits if found} or {archs[0]}
    return sorted(chosen, key=capability)


def runs_on(archs: Sequence[str], gpu: Release) -> bool:
    def covers(arch: str) -> bool:
        built = capability(arch)
        if "a" in arch:
            return built == gpu
        return built <= gpu and (built[0] == gpu[0] or arch.endswith("+PTX"))

    return any(map(covers, archs))
