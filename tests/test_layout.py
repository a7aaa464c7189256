"""The tool's imports run one way, and it knows no model."""

import ast
import importlib.util
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imported_by(name):
    """The tool's modules, also those that it imports inside a function."""
    package = name if FILES[name].name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[name].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base


@pytest.mark.parametrize("depth", [2, 3], ids=["folders", "modules"])
def test_there_is_no_import_cycle(depth):
    def cut(name):
        return ".".join(name.split(".")[:depth])

    graph = {cut(name): set() for name in FILES}
    for name in FILES:
        graph[cut(name)] |= set(map(cut, imported_by(name))) - {cut(name)}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_the_tool_names_no_model(registry):
    models = [op for op in registry.select(None) if op.entry.model]
    words = {word for op in models for word in re.findall(r"\w{2,}", op.entry.model.title)}
    names = (words - {"Image"}) | {op.package.python_name for op in models}
    pattern = re.compile(f"(?<![a-z])({'|'.join(names)})(?![a-z])", re.IGNORECASE)
    assert models
    assert [name for name, path in FILES.items() if pattern.search(path.read_text())] == []
