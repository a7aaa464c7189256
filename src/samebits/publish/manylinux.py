"""Whether a library loads on every Linux that the Hugging Face Hub's kernels must run on."""

import io

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from packaging.version import InvalidVersion, Version

from ..errors import SamebitsError

POLICY = "manylinux_2_28"
_NEWEST = {"GLIBC": (2, 28, 0), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


def misses(name: str, library: bytes) -> list[str]:
    """Lists what a library needs and the policy lacks: versions such as GLIBC_2.34, folders."""
    versions: set[str] = set()
    folders: list[str] = []
    try:
        for section in ELFFile(io.BytesIO(library)).iter_sections():
            if isinstance(section, GNUVerNeedSection):
                versions |= {v.name for _, needed in section.iter_versions() for v in needed}
            for tag in section.iter_tags() if isinstance(section, DynamicSection) else ():
                folders += getattr(tag, "rpath", getattr(tag, "runpath", "")).split(":")
    except ELFError as error:
        raise SamebitsError(f"{name} is not a shared library: {error}") from None
    absolute = [f"the rpath {folder}" for folder in folders if folder.startswith("/")]
    return sorted(filter(_is_too_new, versions)) + absolute


def _is_too_new(version: str) -> bool:
    family, _, release = version.partition("_")
    if family not in _NEWEST:
        return False
    try:
        return Version(release).release > _NEWEST[family]
    except InvalidVersion:  # Such as GLIBC_PRIVATE.
        return True
