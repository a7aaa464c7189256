"""The module paths of samebits 0.1, which programs may still import."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each path, and the modules that now hold its names.
MOVED = {
    "bench.results": ["formats.results"],
    "console": ["support.console"],
    "demo": ["cli.demo"],
    "documents": ["formats.documents"],
    "evidence": ["packages.evidence"],
    "files": ["support.files", "support.cache"],
    "fingerprints": ["formats.fingerprints"],
    "load": ["loading", "loading.resolver", "build.importer"],
    "machines": ["formats.machines"],
    "manifest": ["formats.manifest"],
    "package": ["packages.package"],
    "pinned": ["loading.pinned"],
    "record": ["formats.record"],
    "registry": ["formats.registry", "packages.registry", "packages.locate"],
    "upkeep": ["packages.upkeep", "packages.lockfile", "packages.vendoring"],
    "verify.confirm": ["loading.trust"],
}


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and rest in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for home in reversed(MOVED[module.__name__.partition(".")[2]]):
            names = vars(importlib.import_module(f".{home}", __package__))
            vars(module).update({name: names[name] for name in names if not name.startswith("_")})


def attribute(name: str) -> ModuleType:
    """For `samebits.registry` after a bare `import samebits`."""
    if name not in MOVED:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __package__)


sys.meta_path.append(_Importer())
