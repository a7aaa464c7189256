"""Where a run took place."""

import importlib.metadata
import platform

import torch
from torch.profiler import ProfilerActivity, profile

from ..errors import SamebitsError
from ..manifest import Backend
from ..package import Package
from ..record import Environment
from ..spec import Spec
from .calls import Calls
from .subject import Subject

_NAME_LENGTH = 160  # Template arguments run to thousands of characters.


def torch_device(device: Backend) -> torch.device:
    if device == "cpu":
        return torch.device("cpu")
    if not (torch.version.cuda and torch.cuda.is_available()):
        raise SamebitsError(f"torch {torch.__version__} sees no CUDA GPU; use --device cpu")
    return torch.device("cuda", torch.cuda.current_device())


def describe_environment(package: Package, device: Backend) -> Environment:
    libraries = ["kernels", *package.import_evidence("spec", "SPEC", Spec).libraries]
    gpu = torch.cuda.get_device_properties(torch_device(device)) if device == "cuda" else None
    return Environment(
        device=gpu.name if gpu else "cpu",
        capability=f"{gpu.major}.{gpu.minor}" if gpu else None,
        instruction_set=f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        torch=str(torch.__version__),
        cuda=torch.version.cuda,
        python=platform.python_version(),
        tf32=gpu is not None and torch.backends.cuda.matmul.fp32_precision == "tf32",
        libraries={name: _version(package, name) for name in libraries},
    )


def _version(package: Package, library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        raise SamebitsError(f"the spec of {package.name} needs {library}; install it") from None


def reference_kernels(subject: Subject) -> list[str]:
    """What the reference really ran: kernels on a GPU, ATen ops on the CPU."""
    reference, probe = subject.function.reference, subject.probes[0]
    if subject.device.type == "cpu":
        inputs = subject.inputs(probe)
        with Calls() as seen:
            subject.run(inputs, reference)
        return sorted(str(op) for op in seen.last if not op.is_view)

    # torch picks kernels by size, so a real size is looked at too.
    real_size = [case for case in subject.cases if case.full][:1]
    all_inputs = [subject.inputs(case) for case in (probe, *real_size)]
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for inputs in all_inputs:
            subject.run(inputs, reference)
        torch.cuda.synchronize()
    kernels = (event for event in profiler.events() or () if event.device_type.name == "CUDA")
    return sorted({event.name.removeprefix("void ")[:_NAME_LENGTH] for event in kernels})
