"""Runs a package's evidence/spec.py and bench.py, from bytes that have already been hashed."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TypeVar

from ..errors import SamebitsError
from ..support.files import sha256_hex

T = TypeVar("T")


def run_spec(path: Path, source: bytes) -> ModuleType:
    """Runs a spec once for each content, so two versions of an op can share a process."""
    parent = f"_samebits_evidence_{sha256_hex(source)[:16]}"
    sys.modules.setdefault(parent, ModuleType(parent))
    return sys.modules.get(f"{parent}.spec") or _run(f"{parent}.spec", path, source)


def run_beside(spec: ModuleType, path: Path, source: bytes) -> ModuleType:
    return _run(f"{spec.__package__}.{path.stem}", path, source)


def require_alone(name: str, source: bytes) -> None:
    """Raises if a spec needs its package's other files. A hub gets none of them."""
    with TemporaryDirectory() as empty:
        try:
            _run("_samebits_alone", Path(empty, "evidence/spec.py"), source)
        except SamebitsError as error:
            raise SamebitsError(
                f"the spec of {name} is published alone, and so does not run: {error.__cause__}"
            ) from None


def value(module: ModuleType, attribute: str, kind: type[T]) -> T:
    found = getattr(module, attribute, None)
    if not isinstance(found, kind):
        raise SamebitsError(f"{module.__file__}: define {attribute} as a {kind.__name__}")
    return found


def _run(name: str, path: Path, source: bytes) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__package__, module.__file__ = name.partition(".")[0], str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise SamebitsError(f"{path}: {type(error).__name__}: {error}") from error
    return module
