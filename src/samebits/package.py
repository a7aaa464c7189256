"""A package: one op's folder, with its sources and its evidence."""

import hashlib
import sys
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from .errors import SamebitsError
from .files import content_hash, inside, read_source
from .manifest import read_manifest

if TYPE_CHECKING:
    from .spec import Spec

SPEC = "evidence/spec.py"
T = TypeVar("T")


class Package:
    """Each file is read once, so what is hashed is what is built and run."""

    def __init__(self, root: Path) -> None:
        self.root = root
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
    def listed(self) -> list[str]:
        """The files that build.toml lists."""
        return sorted({path for section in self.manifest.sections for path in section.src})

    @cached_property
    def python_files(self) -> list[str]:
        found = {
            path.relative_to(self.root).as_posix()
            for suffix in self.manifest.torch.pyext
            for path in (self.root / self.python_dir).rglob(f"*.{suffix}")
        }
        return sorted({f"{self.python_dir}/__init__.py", *found})

    @cached_property
    def sources(self) -> dict[str, bytes]:
        return {path: self._read(path) for path in (*self.listed, *self.python_files, SPEC)}

    @cached_property
    def source_hash(self) -> str:
        """Covers what build.toml says, the files it lists, the Python package and the spec."""
        manifest = self.manifest.model_dump(by_alias=True, exclude_unset=True)
        files = {path: hashlib.sha256(text).hexdigest() for path, text in self.sources.items()}
        return content_hash({"build.toml": manifest, "files": files})

    @property
    def spec(self) -> "Spec":
        from .spec import Spec  # It imports torch, which listing and loading do not need.

        return self.import_evidence("spec", "SPEC", Spec)

    def import_evidence(self, module: str, attribute: str, kind: type[T]) -> T:
        """Runs evidence/MODULE.py for one of its values. It may import `.spec`."""
        parent = f"_samebits_evidence_{self.source_hash[:16]}"
        if f"{parent}.spec" not in sys.modules:
            sys.modules[parent] = ModuleType(parent)
            self._run(f"{parent}.spec", SPEC, self.sources[SPEC])
        relative = f"evidence/{module}.py"
        if relative != SPEC:
            self._run(f"{parent}.{module}", relative, self._read(relative))
        value = getattr(sys.modules[f"{parent}.{module}"], attribute, None)
        if not isinstance(value, kind):
            raise SamebitsError(f"{self.root / relative}: define {attribute} as a {kind.__name__}")
        return value

    def _run(self, name: str, relative: str, source: bytes) -> None:
        module = sys.modules[name] = ModuleType(name)
        module.__package__ = name.partition(".")[0]
        module.__file__ = str(self.root / relative)
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise SamebitsError(f"{module.__file__}: {type(error).__name__}: {error}") from error

    def _read(self, relative: str) -> bytes:
        path = inside(self.root, relative, self.manifest_path)
        if not path.is_file():
            cure = "run `samebits sync`" if "/vendor/" in relative else "add it"
            raise SamebitsError(f"{self.manifest_path}: the package lacks {relative}; {cure}")
        return read_source(path)
