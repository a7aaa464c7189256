"""Everything that decides a variant's bytes: sources, compilers, flags and architectures."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import SamebitsError
from ..formats.manifest import ARCH_PATTERN, Backend, Kernel
from ..packages.flags import flags_by_file, templates
from ..packages.package import Package
from ..support.files import content_hash
from ..support.forks import cached_property
from ..support.platforms import require_linux, require_supported_torch
from .toolchain import Cxx, Nvcc, Release, find_cxx, find_nvcc, parse_release


@dataclass(frozen=True)
class Recipe:
    package: Package
    backend: Backend
    cxx: Cxx | None
    nvcc: Nvcc | None
    narrowed_to: Sequence[str]
    torch_dir: Path
    torch_version: str
    control_flags: Sequence[str]
    dependency_ids: Sequence[str]

    @classmethod
    def plan(
        cls,
        package: Package,
        backend: Backend,
        archs: Sequence[str] = (),
        control_flags: Sequence[str] = (),
        dependency_ids: Sequence[str] = (),
    ) -> "Recipe":
        import torch

        require_linux()
        require_supported_torch()
        if backend not in package.manifest.general.backends:
            raise SamebitsError(f"{package.name} has no {backend} backend in its build.toml")
        if archs and backend != "cuda":
            raise SamebitsError("--arch applies to CUDA builds; add --backend cuda")
        cxx = find_cxx() if package.manifest.torch else None
        nvcc = find_nvcc(torch.version.cuda) if cxx and backend == "cuda" else None
        installed = Path(torch.__file__).parent, str(torch.__version__)
        recipe = cls(package, backend, cxx, nvcc, archs, *installed, control_flags, dependency_ids)
        if nvcc:
            recipe._require_targets(nvcc)
        return recipe

    @cached_property
    def id(self) -> str:
        """Names the build and its op namespace, so that different builds can share a process."""
        content = {
            "sources": self.package.build_hash,
            "dependencies": list(self.dependency_ids),
            "variant": self.variant,
            "compilers": self.compilers,
            "flags": self.flags,
            "templates": {name: text.decode() for name, text in templates().items()},
        }
        return f"_{self.package.python_name}_{self.backend}_{content_hash(content)[:12]}"

    @property
    def variant(self) -> str:
        torch = self.package.manifest.torch
        if not torch:
            return f"torch-{self.backend}"
        backend = "cu{}{}".format(*self.nvcc.release) if self.nvcc else "cpu"
        abi = torch.stable_abi.replace(".", "")
        return f"torch-stable-abi{abi}-{backend}-{platform.machine()}-linux"

    @property
    def is_narrowed(self) -> bool:
        return self.archs != replace(self, narrowed_to=()).archs

    @property
    def compilers(self) -> dict[str, str]:
        if not self.cxx:
            return {}
        cxx = " ".join([self.cxx.version, *self.cxx.command[1:]])
        versions = {"cxx": cxx, "torch headers": self.torch_version}
        return versions | ({"nvcc": self.nvcc.version} if self.nvcc else {})

    @cached_property
    def archs(self) -> list[str]:
        found = {arch for kernel in self._kernels for arch in self._archs_of(kernel)}
        return sorted(found, key=lambda arch: (capability(arch), arch))

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        """Gives the flags for each file to compile, and for "link"."""
        gcc = not self.cxx or "clang" not in self.cxx.version
        flags = flags_by_file(self.package.manifest, self.backend, gcc=gcc, archs_of=self._archs_of)
        return {
            name: [*given, *(self.control_flags if name.endswith(".cu") else ())]
            for name, given in flags.items()
        }

    @property
    def _kernels(self) -> list[Kernel]:
        return self.package.manifest.kernels(self.backend)

    def _archs_of(self, kernel: Kernel) -> list[str]:
        """Lists the wanted architectures that this nvcc knows, as the official builder does."""
        wanted = {capability(arch) for arch in self.narrowed_to}
        return [
            arch
            for arch in kernel.cuda_capabilities
            if (not wanted or capability(arch) in wanted)
            and self.nvcc
            and self.nvcc.can_target(arch)
        ]

    def _require_targets(self, nvcc: Nvcc) -> None:
        listed = sorted({a for k in self._kernels for a in k.cuda_capabilities}, key=capability)
        for arch in self.narrowed_to:
            if not re.match(ARCH_PATTERN, arch) or capability(arch) not in map(capability, listed):
                raise SamebitsError(
                    f"{self.package.name} has no architecture {arch!r}; choose from "
                    + ", ".join(listed)
                )
        for kernel in self._kernels:
            too_old = kernel.cuda_minver and nvcc.release < parse_release(kernel.cuda_minver)
            if too_old or not self._archs_of(kernel):
                targets = ", ".join(self.narrowed_to or kernel.cuda_capabilities)
                raise SamebitsError(
                    f"nvcc {nvcc.version} cannot build {self.package.name} for {targets}; "
                    "install a newer CUDA toolkit"
                )


def capability(arch: str) -> Release:
    return parse_release(arch.removesuffix("+PTX").rstrip("af"))
