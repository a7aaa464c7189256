"""build.toml, edition 6: the part of the official builder's format that `samebits build` reads."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic

from ..errors import SamebitsError
from . import documents
from .documents import Number, Schema

EDITION = 6
ARCH_PATTERN = r"^[0-9]{1,2}\.[0-9][af]?(\+PTX)?$"
NAME_PATTERN = r"[a-z][-a-z0-9]*[a-z0-9]"
ORG_PATTERN = r"\w+([.-]\w+)*"

Backend = Literal["cpu", "cuda"]
OpName = Annotated[str, pydantic.Field(pattern=f"^{NAME_PATTERN}$")]
RepoId = Annotated[str, pydantic.Field(pattern=f"^{ORG_PATTERN}/{ORG_PATTERN}$")]
Arch = Annotated[str, pydantic.Field(pattern=ARCH_PATTERN)]
Release = Annotated[str, pydantic.Field(pattern=r"^[0-9]+\.[0-9]+$")]


def check_org(org: str | None) -> None:
    """Checks the value of `--org`, if it was given."""
    if org is not None and not re.fullmatch(ORG_PATTERN, org):
        raise SamebitsError(f"--org is {org!r}; expected letters, digits, '-', '_' and '.'")


_INEXACT = re.compile("fast.math|-Ofast|unsafe-math|finite-math|ftz.true|prec-(div|sqrt).false")


def _exact_math(flags: list[str]) -> list[str]:
    for flag in flags:
        if _INEXACT.search(flag):
            raise ValueError(f"{flag} changes results; remove it")
    return flags


Flags = Annotated[list[str], pydantic.AfterValidator(_exact_math)]


class Table(Schema):
    model_config = pydantic.ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class Hub(Table):
    repo_id: RepoId


class Dependency(Table):
    repo_id: RepoId
    version: Number


class General(Table):
    name: OpName
    version: Number
    edition: Number
    license: str
    backends: Annotated[list[Backend], pydantic.Field(min_length=1)]
    python_depends: list[str] = []
    kernel_depends: list[Dependency] = []
    hub: Hub


class Sources(Table):
    src: list[str]
    include: list[str] = []
    cxx_flags: Flags = []


class Python(Table):
    pyext: list[str] = ["py", "pyi"]


class Torch(Sources, Python):
    stable_abi: Release


class Kernel(Sources):
    language: Literal["cpp-cpu", "cpp-cuda"]
    depends: list[Literal["torch"]]
    cuda_capabilities: list[Arch] = []
    cuda_flags: Flags = []
    cuda_minver: Release | None = None

    @pydantic.model_validator(mode="after")
    def _names_its_architectures(self) -> Self:
        if self.language == "cpp-cuda" and not self.cuda_capabilities:
            raise ValueError('list the architectures, as in cuda-capabilities = ["9.0"]')
        return self


class Manifest(Table):
    """A package has `torch` and kernels to compile, or is pure Python and has `torch-noarch`."""

    general: General
    torch: Torch | None = None
    torch_noarch: Python | None = None
    kernel: dict[str, Kernel] = {}

    @pydantic.model_validator(mode="after")
    def _has_code_for_each_backend(self) -> Self:
        if (self.torch is None) == (self.torch_noarch is None) or (self.kernel and not self.torch):
            raise ValueError("expected [torch] with kernels, or [torch-noarch] alone")
        for backend in self.general.backends if self.torch else ():
            if not self.kernels(backend):
                raise ValueError(f'backend {backend} needs a kernel with language "cpp-{backend}"')
        return self

    def kernels(self, backend: Backend) -> list[Kernel]:
        return [kernel for kernel in self.kernel.values() if kernel.language == f"cpp-{backend}"]

    @property
    def sections(self) -> list[Sources]:
        return [self.torch, *self.kernel.values()] if self.torch else []

    @property
    def python(self) -> Python:
        return self.torch or self.torch_noarch or Python()


def read_manifest(path: Path, content: bytes | None = None) -> Manifest:
    data = documents.parse(path, content=content)
    if isinstance(general := data.get("general"), dict):
        documents.require_known(path, "general.edition", general.get("edition"), EDITION)
    return documents.validate(data, path, Manifest)
