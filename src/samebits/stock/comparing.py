"""Compares the installed stock code with what a package's stock.json says was proved."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..contract.interface import Family, Layer
from ..formats import documents, stock
from ..formats.stock import StockCode, StockFile
from ..hosts.diffusers import native_code
from .deriving import operations_in
from .operations import FLOW
from .snapshot import FunctionSnapshot


class Comparison(NamedTuple):
    """The functions that a layer stands in for, and how their source departs from the proved."""

    functions: FunctionSnapshot
    differences: tuple[str, ...] = ()


def compare(family: Family, layer: Layer) -> Comparison:
    """Compares with the closest of the releases that were proved."""
    found = [_compared(code) for code in _proved(family).layers.get(layer.kind, ())]
    missing = Comparison(FunctionSnapshot(()), (f"is not in {stock.FILE_NAME}",))
    return min(found, key=_distance, default=missing)


def code_of(family: Family) -> list[str]:
    """Lists all that the layers stand in for. A check holds only while it stays the same."""
    proved = (code for each in _proved(family).layers.values() for code in each)
    names = {name for code in proved for name in code.functions if ":Tensor." not in name}
    native = (native_code(each) for layer in family.layers for each in layer.processors)
    return sorted(names.union(*native))


def differences(found: Mapping[str, int], proved: Mapping[str, int]) -> tuple[str, ...]:
    """Describes each operation that was added or removed, conditions and calls first."""
    added, removed = Counter(found) - Counter(proved), Counter(proved) - Counter(found)
    changes = [("gained", text) for text in added] + [("lost", text) for text in removed]
    changes.sort(key=lambda c: (c[0], not c[1].startswith("if "), not c[1].endswith(")"), c[1]))
    named = [f"has {how} `{text}`" for how, text in changes if not text.startswith(FLOW)]
    functions = sorted({text.rpartition(" ")[2] for _, text in changes})
    return tuple(named or (f"passes its values along otherwise in {name}" for name in functions))


def _proved(family: Family) -> StockFile:
    return documents.validate(family.stock, Path(stock.FILE_NAME), StockFile, format=stock.FORMAT)


def _compared(code: StockCode) -> Comparison:
    functions = FunctionSnapshot(code.functions)
    if functions.why_changed():
        return Comparison(functions)
    try:
        found = _operations(tuple(code.functions), functions.identity)
    except OSError as error:
        return Comparison(functions, (f"cannot be read: {error}",))
    return Comparison(functions, differences(found, code.operations))


@lru_cache(maxsize=256)
def _operations(functions: tuple[str, ...], identity: object) -> dict[str, int]:
    """Parses each version of the functions once."""
    return operations_in(list(functions))


def _distance(found: Comparison) -> tuple[int, int]:
    return len(list(found.functions.replacements())), len(found.differences)
