"""A package: one version of an op or of a model's layers, with its sources and its evidence."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeVar

from ..errors import SamebitsError
from ..formats import documents, frozen
from ..formats import model as model_file
from ..formats.manifest import read_manifest
from ..formats.model import Model, ModelFile
from ..formats.record import Record, read_record
from ..support.files import content_hash, files_in, inside, read_source, sha256_hex
from ..support.forks import cached_property
from . import evidence, flags
from .meaning import meaning
from .shipped import shipped_path

if TYPE_CHECKING:
    from ..spec import Spec

OPS, MODELS = FOLDERS = "kernels", "models"
MANIFEST = "build.toml"
SPEC = "evidence/spec.py"
RECORDS = "evidence/records"
T = TypeVar("T")


class Package:
    """The version in a folder. Each file is read once: what is hashed is what is built and run."""

    def __init__(self, root: Path, needed_by: tuple[str, ...] = ()) -> None:
        self.root, self._needed_by = root, needed_by
        self._tree = root.parents[1] if root.parent.name in FOLDERS else root
        self.manifest_path = self._path(MANIFEST)
        self.manifest = read_manifest(self.manifest_path, self._content(MANIFEST))
        general = self.manifest.general
        self.name, self.version, self.repo_id = general.name, general.version, general.hub.repo_id
        self.python_name = self.name.replace("-", "_")
        self.python_dir = f"torch-ext/{self.python_name}"
        self.records_dir = root / RECORDS
        self.benchmarks_dir = root / "evidence/benchmarks"
        for section in self.manifest.sections:
            for relative in (*section.src, *section.include):
                self._resolve(relative)

    @property
    def label(self) -> str:
        """Names it for commands and for folders of builds."""
        return self.name

    def at(self, version: int) -> "Package | None":
        """Returns itself, or another version that was frozen in its folder."""
        return self if version == self.version else self.frozen(version)

    def frozen(self, version: int) -> "FrozenPackage | None":
        there = frozen_path(self.root, version).is_file()
        return FrozenPackage(self.root, version, self._needed_by) if there else None

    @cached_property
    def model(self) -> Model | None:
        name = model_file.FILE_NAME
        if not self.has(name):
            return None
        stated = documents.read(
            self._path(name), ModelFile, format=model_file.FORMAT, content=self._content(name)
        )
        return Model(**stated.model_dump(exclude={"format"}))

    @cached_property
    def dependencies(self) -> list["Package"]:
        """Opens the packages that `kernel-depends` names: this tree's, or else shipped ones."""
        wanted = self.manifest.general.kernel_depends
        return [self._beside(each.repo_id, each.version, self.manifest_path) for each in wanted]

    @cached_property
    def optional(self) -> list["Package"]:
        """Opens the packages that only an option of `patch` needs."""
        wanted = self.model.ops() if self.model else {}
        named_in = self._path(model_file.FILE_NAME)
        return [self._beside(name, version, named_in) for name, version in wanted.items()]

    @cached_property
    def listed(self) -> list[str]:
        """Names the files that build.toml lists."""
        return sorted({path for section in self.manifest.sections for path in section.src})

    @cached_property
    def python_files(self) -> list[str]:
        found = (
            name
            for suffix in self.manifest.python.pyext
            for name in self._names(self.python_dir, f"*.{suffix}")
        )
        return sorted({f"{self.python_dir}/__init__.py", *found})

    @cached_property
    def sources(self) -> dict[str, bytes]:
        return {path: self.read(path) for path in (*self.listed, *self.python_files, SPEC)}

    @cached_property
    def source_hash(self) -> str:
        """Hashes the exact text of the sources and the spec."""
        needed = {p.repo_id: p.source_hash for p in (*self.dependencies, *self.optional)}
        return self._hash(self.sources, _exact, needed | self._model_settings())

    @cached_property
    def build_hash(self) -> str:
        """Hashes all that goes into a build, of which the spec is no part."""
        needed = {p.repo_id: p.build_hash for p in self.dependencies}
        names = (name for name in self.sources if name != SPEC)
        return self._hash(names, _exact, needed | flags.additions(self.manifest))

    @cached_property
    def code_hash(self) -> str:
        """Hashes what runs when the package is built and verified. A current record has it."""
        needed = {p.repo_id: p.code_hash for p in (*self.dependencies, *self.optional)}
        # No check and no benchmark runs the code that splits a batch.
        more = needed | self._model_settings("batches") | flags.additions(self.manifest)
        return self._hash(self.sources, meaning, more)

    @property
    def spec(self) -> "Spec":
        from ..spec import Spec  # It imports torch, which listing and loading do not need.

        return self.import_evidence("spec", "SPEC", Spec)

    def import_evidence(self, module: str, attribute: str, kind: type[T]) -> T:
        """Runs evidence/MODULE.py for one of its values. It may import `.spec`."""
        relative = f"evidence/{module}.py"
        namespace = evidence.run_spec(self._path(SPEC), self.sources[SPEC])
        if relative != SPEC:
            namespace = evidence.run_beside(namespace, self._path(relative), self.read(relative))
        return evidence.value(namespace, attribute, kind)

    def has(self, relative: str) -> bool:
        return self._resolve(relative).is_file()

    def read(self, relative: str) -> bytes:
        if not self.has(relative):
            cure = "run `samebits sync`" if "/vendor/" in relative else "add it"
            raise SamebitsError(f"{self.manifest_path}: the package lacks {relative}; {cure}")
        content = self._content(relative)
        return read_source(self.root / relative) if content is None else content

    def _resolve(self, relative: str) -> Path:
        return inside(self.root, relative, self.manifest_path, links_within=self._tree)

    def _path(self, relative: str) -> Path:
        return self.root / relative

    def _content(self, relative: str) -> bytes | None:
        """Returns a file's bytes, or None if it is to be read from its path."""
        return None

    def _names(self, folder: str, pattern: str) -> list[str]:
        paths = files_in(self.root / folder, f"**/{pattern}")
        return [path.relative_to(self.root).as_posix() for path in paths]

    def _model_settings(self, *without: str) -> dict[str, object]:
        if not self.model:
            return {}
        return {model_file.FILE_NAME: self.model.model_dump(exclude={*without}, exclude_none=True)}

    def _hash(
        self, names: Iterable[str], of_file: Callable[[str, bytes], str], more: Mapping[str, object]
    ) -> str:
        manifest = self.manifest.model_dump(by_alias=True, exclude_unset=True)
        files = {name: of_file(name, self.sources[name]) for name in names}
        return content_hash({MANIFEST: manifest, "files": files, **more})

    def _beside(self, wanted: str, version: int, named_in: Path) -> "Package":
        """Finds a package that this one needs, by its name or its repo id."""
        name, chain = wanted.rpartition("/")[2], (*self._needed_by, self.name)
        if name in chain:
            raise SamebitsError(f"{named_in}: {' needs '.join((*chain, name))}")
        trees = self._tree, shipped_path().parent
        for folder in (tree / each / name for tree in trees for each in FOLDERS):
            package = Package(folder, chain).at(version) if (folder / MANIFEST).exists() else None
            if package and wanted in (package.name, package.repo_id):
                return package
        raise SamebitsError(
            f"{named_in}: it needs {wanted} version {version}, which is not in {self._tree / OPS} "
            "or among the ops that samebits ships; name one of those"
        )


class FrozenPackage(Package):
    """A version that `samebits freeze` kept. It is read from its zip, and nothing is unpacked."""

    def __init__(self, root: Path, version: int, needed_by: tuple[str, ...] = ()) -> None:
        self.path = frozen_path(root, version)
        self._files = frozen.read(self.path)
        super().__init__(root, needed_by)
        if self.version != version:
            raise SamebitsError(f"{self.path} holds version {self.version}; restore it")

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @cached_property
    def promised(self) -> list[Record]:
        """Reads the records of the release, whose bytes this version must keep."""
        names = self._names(RECORDS, "*.json")
        return [read_record(self._path(name), self._files[name]) for name in names]

    def has(self, relative: str) -> bool:
        return relative in self._files

    def _path(self, relative: str) -> Path:
        return self.path / relative

    def _content(self, relative: str) -> bytes:
        return self._files.get(relative, b"")

    def _names(self, folder: str, pattern: str) -> list[str]:
        paths = map(PurePosixPath, self._files)
        within = (path for path in paths if path.is_relative_to(folder) and ".." not in path.parts)
        return [str(path) for path in within if path.match(pattern)]


def frozen_path(root: Path, version: int) -> Path:
    return root / f"evidence/releases/v{version}.zip"


def _exact(name: str, content: bytes) -> str:
    return sha256_hex(content)
