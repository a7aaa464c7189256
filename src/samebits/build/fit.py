"""Which variants can run on this machine."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..formats.manifest import Backend
from .recipe import capability
from .toolchain import Release


def fitting(names: Iterable[str], backend: Backend) -> list[str]:
    """The names that the stock loader would accept, its favourite first."""
    # Its public functions choose only among the variants of a folder or a hub's repository.
    from kernels._internals.variants import parse_variant, resolve_variants

    parsed = []
    for name in sorted(set(names)):
        with suppress(ValueError):
            parsed.append(parse_variant(name))
    try:
        return [variant.variant_str for variant in resolve_variants(parsed, backend)[0]]
    except ValueError:  # This torch lacks the backend.
        return []


def runs_here(archs: Sequence[str]) -> bool:
    """On every GPU of this machine. A variant with no GPU code has no architectures."""
    import torch

    gpus = range(torch.cuda.device_count() if archs else 0)
    return all(runs_on(archs, torch.cuda.get_device_capability(gpu)) for gpu in gpus)


def runs_on(archs: Sequence[str], gpu: Release) -> bool:
    def covers(arch: str) -> bool:
        built = capability(arch)
        if "a" in arch:
            return built == gpu
        return built <= gpu and (built[0] == gpu[0] or arch.endswith("+PTX"))

    return any(map(covers, archs))
