"""All that the tool adds to a package's sources when it builds them. The code hash covers it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from ..formats.manifest import Backend, Kernel, Manifest, Sources
from ..support.files import files_in, read_source
from .meaning import meaning

TEMPLATES = Path(__file__).with_name("templates")
LINK_FLAGS = ["-shared", "-s", "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-Wl,--as-needed"]
_HOST_FLAGS = ["-fPIC", "-fvisibility=hidden"]
# GCC would share its unique symbols between two builds in one process, and name a header by its
# absolute path where that is shorter.
_GCC_FLAGS = ["-fno-gnu-unique", "-fno-canonical-system-headers"]


def flags_by_file(
    manifest: Manifest,
    backend: Backend,
    *,
    gcc: bool = True,
    archs_of: Callable[[Kernel], Sequence[str]] = lambda kernel: kernel.cuda_capabilities,
) -> dict[str, list[str]]:
    """Gives the flags for each file to compile, and for "link". None is a local path."""
    if not manifest.torch:
        return {}
    abi = Version(manifest.torch.stable_abi)
    common = [
        "-std=c++17",
        "-O2",
        f"-DTORCH_TARGET_VERSION=0x{abi.major:02x}{abi.minor:02x}{0:012x}",
    ]
    common += ["-DCUDA_KERNEL", "-DUSE_CUDA"] if backend == "cuda" else ["-DCPU_KERNEL"]
    host = _HOST_FLAGS + (_GCC_FLAGS if gcc else [])
    sections: list[Sources] = [manifest.torch, *manifest.kernels(backend)]
    flags = {}
    for section in sections:
        base = common + [f"-I{folder}" for folder in section.include]
        for source in section.src:
            if source.endswith((".cpp", ".cc", ".cxx")):
                flags[source] = base + host + section.cxx_flags
            elif source.endswith(".cu") and isinstance(section, Kernel) and backend == "cuda":
                targets = [flag for arch in archs_of(section) for flag in _gencode(arch)]
                passed_on = [f"-Xcompiler={flag}" for flag in host]
                flags[source] = base + passed_on + targets + section.cuda_flags
    return flags | {"link": LINK_FLAGS}


def placement_flags(source: str, namespace: str) -> list[str]:
    """Gives the flags that find the headers in a build's folder, and name its symbols."""
    flags = [f"-DTORCH_EXTENSION_NAME={namespace}", "-Igenerated", "-isystem", "torch/include"]
    if source.endswith(".cu"):
        # nvcc would mangle a hash of the source's absolute path into the kernels' names.
        path = f"--orig_src_path_name={source}"
        flags += ["--threads=0", "-Xcudafe", path, "-Xcicc", path]
    return flags


def templates() -> dict[str, bytes]:
    return {path.name: read_source(path) for path in files_in(TEMPLATES, "*")}


def additions(manifest: Manifest) -> dict[str, object]:
    """Collects the flags of every backend and the generated code, whatever the machine."""
    generated = {
        name: meaning(name.removesuffix(".in"), text) for name, text in templates().items()
    }
    if not manifest.torch:
        return {"templates": {name: generated[name] for name in generated if ".py" in name}}
    return {
        "flags": {name: flags_by_file(manifest, name) for name in manifest.general.backends},
        "placement": [placement_flags(source, "") for source in (".cpp", ".cu")],
        "templates": generated,
    }


def _gencode(arch: str) -> list[str]:
    name = arch.removesuffix("+PTX").replace(".", "")
    codes = ["sm", "compute"] if arch.endswith("+PTX") else ["sm"]
    return [f"-gencode=arch=compute_{name},code={code}_{name}" for code in codes]
