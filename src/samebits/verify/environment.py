"""Where a run took place."""

import importlib.metadata
import platform
from pathlib import Path

import torch

from ..build import Variant
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.model import FAMILY
from ..formats.record import Environment
from ..spec import Spec
from ..stock.comparing import code_of
from ..support.torch_private import overridden_kernels
from . import library_code


def torch_device(device: Backend) -> torch.device:
    if device == "cpu":
        return torch.device("cpu")
    if not (torch.version.cuda and torch.cuda.is_available()):
        raise SamebitsError(f"torch {torch.__version__} sees no CUDA GPU; use --device cpu")
    return torch.device("cuda", torch.cuda.current_device())


def describe_environment(
    spec: Spec, device: Backend, module: object = None, variant: Variant | None = None
) -> Environment:
    """Describes all that decides the references' bytes, but for torch's settings.

    A model package's `module` names the functions that its layers stand in for.
    """
    family = getattr(module, FAMILY, None)
    functions = code_of(family) if family and hasattr(family, "stock") else []
    code = {name: library_code.of_module(name) for name in spec.modules}
    code |= {name: library_code.of_function(name) for name in functions}
    libraries = ["kernels", *spec.libraries]
    triton = _triton(device) if variant and variant.uses_triton else None
    gpu = torch.cuda.get_device_properties(torch_device(device)) if device == "cuda" else None
    return Environment(
        device=gpu.name if gpu else "cpu",
        capability=f"{gpu.major}.{gpu.minor}" if gpu else None,
        instruction_set=f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        processor=_processor_maker(),
        torch=str(torch.__version__),
        cuda=torch.version.cuda,
        python=platform.python_version(),
        tf32=False,
        libraries={name: _version(name) for name in libraries},
        cudnn=torch.backends.cudnn.version() if gpu else None,
        overrides=overridden_kernels() or None,
        code=code or None,
        triton=triton,
    )


def _triton(device: Backend) -> str | None:
    """Returns Triton's version. A CPU path may do without it."""
    try:
        triton = importlib.import_module("triton")
    except ImportError:
        return None
    if not triton.knobs.runtime.interpret:
        return str(triton.__version__)
    if device == "cuda":
        raise SamebitsError(
            "Triton's interpreter is on, and proves nothing for a GPU; unset TRITON_INTERPRET, "
            "or check the CPU alone with --device cpu"
        )
    return f"{triton.__version__}, interpreted"


def _processor_maker() -> str | None:
    """Returns the CPU's maker, by which torch's math library also picks its code."""
    with Path("/proc/cpuinfo").open() as lines:
        makers = (line for line in lines if line.startswith(("vendor_id", "CPU implementer")))
        return next((line.partition(":")[2].strip() for line in makers), None)


def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        raise SamebitsError(f"the op's reference needs {library}; install it") from None
