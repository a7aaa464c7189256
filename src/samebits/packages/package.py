"""A package: one op's folder, with its sources and its evidence."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..errors import SamebitsError
from ..formats.manifest import read_manifest
from ..support.files import content_hash, inside, read_source, sha256_hex
from . import evidence

if TYPE_CHECKING:
    from ..spec import Spec

OPS = "kernels"
SPEC = "evidence/spec.py"
T = TypeVar("T")


class Package:
    """Each file is read once, so what is hashed is what is built and run."""

    def __init__(self, root: Path, needed_by: tuple[str, ...] = ()) -> None:
        self.root, self._needed_by = root, needed_by
        self.manifest_path = root / "build.toml"
        self.manifest = read_manifest(self.manifest_path)
        general = self.manifest.general
        self.name, self.version, self.repo_id = general.name, general.version, general.hub.repo_id
        self.python_name = self.name.replace("-", "_")
        self.python_dir = f"torch-ext/{self.python_name}"
        self.records_dir = root / "evidence/records"
        self.benchmarks_dir = root / "evidence/benchmarks"
        for section in self.manifest.sections:
            for relative in (*section.src, *section.include):
                inside(root, relative, self.manifest_path)

    @cached_property
    def dependencies(self) -> list["Package"]:
        """The packages of this tree that `kernel-depends` names."""
        ops = self.root.parent if self.root.parent.name == OPS else self.root / OPS
        found = []
        for wanted in self.manifest.general.kernel_depends:
            name, chain = wanted.repo_id.partition("/")[2], (*self._needed_by, self.name)
            if name in chain:
                raise SamebitsError(f"{self.manifest_path}: {' needs '.join((*chain, name))}")
            package = Package(ops / name, chain) if (ops / name / "build.toml").exists() else None
            if not package or (package.repo_id, package.version) != (
                wanted.repo_id,
                wanted.version,
            ):
                raise SamebitsError(
                    f"{self.manifest_path}: it needs {wanted.repo_id} version {wanted.version}, "
                    f"which is not in {ops}; name one of the packages there"
                )
            found.append(package)
        return found

    @cached_property
    def listed(self) -> list[str]:
        """The files that build.toml lists."""
        return sorted({path for section in self.manifest.sections for path in section.src})

    @cached_property
    def python_files(self) -> list[str]:
        found = {
            path.relative_to(self.root).as_posix()
            for suffix in self.manifest.python.pyext
            for path in (self.root / self.python_dir).rglob(f"*.{suffix}")
        }
        return sorted({f"{self.python_dir}/__init__.py", *found})

    @cached_property
    def sources(self) -> dict[str, bytes]:
        return {path: self._read(path) for path in (*self.listed, *self.python_files, SPEC)}

    @cached_property
    def source_hash(self) -> str:
        """Covers what build.toml says, its files, the Python, the spec and dependencies."""
        manifest = self.manifest.model_dump(by_alias=True, exclude_unset=True)
        files = {path: sha256_hex(text) for path, text in self.sources.items()}
        needed = {package.repo_id: package.source_hash for package in self.dependencies}
        return content_hash({"build.toml": manifest, "files": files} | needed)

    @property
    def spec(self) -> "Spec":
        from ..spec import Spec

        return self.import_evidence("spec", "SPEC", Spec)

    def import_evidence(self, module: str, attribute: str, kind: type[T]) -> T:
        """Runs evidence/MODULE.py for one of its values. It may import `.spec`."""
        relative = f"evidence/{module}.py"
        namespace = evidence.run_spec(self.root / SPEC, self.sources[SPEC])
        if relative != SPEC:
            namespace = evidence.run_beside(namespace, self.root / relative, self._read(relative))
        return evidence.value(namespace, attribute, kind)

    def _read(self, relative: str) -> bytes:
        path = inside(self.root, relative, self.manifest_path)
        if not path.is_file():
            cure = "run `samebits sync`" if "/vendor/" in relative else "add it"
            raise SamebitsError(f"{self.manifest_path}: the package lacks {relative}; {cure}")
        return read_source(path)
