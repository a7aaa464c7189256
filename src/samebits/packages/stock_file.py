"""Keeps a model package's stock.json in step with its layers and the installed library."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ..errors import SamebitsError
from ..formats import documents, stock
from ..formats.stock import StockCode, StockFile
from ..support.console import warn
from ..support.files import write_atomic
from .package import Package
from .registry import Registry
from .shipped import shipped_path

if TYPE_CHECKING:
    from ..contract.interface import Layer

_SHOWN = 12  # Of the differences, in a warning.


def path_of(package: Package) -> Path:
    return package.root / package.python_dir / stock.FILE_NAME


def is_outdated(package: Package) -> bool:
    written = _written(package)
    return _expected(package, written) != written


def update(package: Package) -> list[Path]:
    """Adds the installed code, and says how that differs. Returns the file if it wrote it."""
    from ..stock.comparing import differences  # It imports torch.

    written = _written(package)
    expected = _expected(package, written)
    if expected == written:
        return []
    for kind, known in written.layers.items() if written else ():
        if known and (new := expected.layers.get(kind, known)[-1]) not in known:
            changes = differences(new.operations, known[-1].operations)
            if changes:
                listed = ", ".join(changes[:_SHOWN])
                warn(f"{kind} {listed}. Make the layer of {package.name} do likewise.")
    write_atomic(path_of(package), expected.to_json())
    return [path_of(package)]


def _written(package: Package) -> StockFile | None:
    path = path_of(package)
    try:
        return documents.read(path, StockFile, format=stock.FORMAT) if path.exists() else None
    except SamebitsError as error:
        raise SamebitsError(f"{error}\nRestore it, or delete it and run `samebits sync`") from None


def _expected(package: Package, written: StockFile | None) -> StockFile:
    from ..stock.deriving import derive, entries_of  # It imports torch.

    if "json" not in package.manifest.python.pyext:
        raise SamebitsError(
            f"{package.manifest_path}: a build would lack {stock.FILE_NAME}; "
            'add pyext = ["py", "json"] under [torch-noarch]'
        )
    known = written.layers if written else {}
    layers = sorted(_layers_of(package), key=lambda layer: layer.kind)
    if problems := list(_mistakes(package, layers)):
        raise SamebitsError(f"{package.root}: {'; '.join(problems)}")
    found = {}
    for layer in layers:
        # What was noted before the layer skipped one more module would leave that one unwatched.
        entries, noted = set(entries_of(layer)), known.get(layer.kind, [])
        whole = [each for each in noted if entries.issubset(each.functions)]
        found[layer.kind] = _including(derive(layer), whole)
    return StockFile(layers=found)


def _mistakes(package: Package, layers: list["Layer"]) -> Iterator[str]:
    """Describes each that would otherwise show only in a call, or never."""
    model = package.model
    assert model is not None
    for name in (*model.classes, *(model.batches or ())):
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            yield f"model.toml names {name}, which is missing"
    depends = (each.repo_id.partition("/")[2] for each in package.manifest.general.kernel_depends)
    listed = {*depends, *model.ops()}
    for layer in layers:
        if list(signature(layer.forward).parameters)[1:2] != ["call"]:
            yield f"the second parameter of the layer {layer.name} must be `call`"
        needed = {each.op for each in layer.fusions if each.kernels}  # A mere copy is optional.
        for op in sorted(needed - listed):
            yield f"the layer {layer.name} calls {op}, which kernel-depends lacks{_entry_for(op)}"


def _entry_for(op: str) -> str:
    """Writes out the line for build.toml, if the op is a shipped one."""
    shipped = Registry(shipped_path())
    if op not in shipped.names:
        return ""
    found = shipped.op(op)
    return f': add {{ repo-id = "{found.repo_id}", version = {found.version} }}'


def _including(found: StockCode, known: list[StockCode]) -> list[StockCode]:
    """Keeps the code of other releases, which the layer serves too."""
    if any(
        (each.functions, each.operations) == (found.functions, found.operations) for each in known
    ):
        return known
    return [*(each for each in known if each.first_seen != found.first_seen), found]


def _layers_of(package: Package) -> tuple["Layer", ...]:
    """Imports layers.py from the sources. `__init__.py` is passed over, since it loads the ops."""
    from ..contract.interface import layers_in

    name = f"_samebits_sources_{package.python_name}"
    parent = sys.modules[name] = ModuleType(name)
    parent.__path__ = [str(package.root / package.python_dir)]
    try:
        return layers_in(importlib.import_module(f"{name}.layers"))
    except Exception as error:  # The author's own Python runs here, and may raise anything.
        raise SamebitsError(
            f"{parent.__path__[0]}/layers.py: {type(error).__name__}: {error}"
        ) from error
    finally:
        for each in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[each]
