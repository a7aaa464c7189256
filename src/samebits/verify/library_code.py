"""Hashes of other libraries' code. A version number does not tell whether that was edited."""

import importlib.util
import inspect
import pkgutil
import sys
from pathlib import Path
from types import CodeType, FunctionType

from ..support.files import content_hash, sha256_hex

_PLAIN = (bool, bytes, complex, float, int, str, type(None), type(...))
GONE = "gone"


def of_module(name: str) -> str:
    """Hashes a module's file. Nothing is imported, which for diffusers would take seconds."""
    top, *rest = name.split(".")
    found = importlib.util.find_spec(top)
    stems = (Path(folder, *rest) for folder in (found and found.submodule_search_locations) or ())
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    paths += [Path(found.origin)] if found and found.origin and not rest else []
    return next((sha256_hex(path.read_bytes()) for path in paths if path.is_file()), GONE)


def of_function(name: str) -> str:
    """Hashes "MODULE:NAME" as it is in this process, with the helpers and constants it names."""
    module, _, path = name.partition(":")
    try:
        owner = pkgutil.resolve_name(f"{module}:{path.rpartition('.')[0]}")
        function = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return GONE
    library = module.partition(".")[0]
    members = vars(owner) if isinstance(owner, type) else {}
    seen: set[CodeType] = set()

    def describe(value: object) -> object:
        if isinstance(value, _PLAIN):
            return ascii(value)
        if isinstance(value, (tuple, frozenset)):
            items = [content_hash(describe(item)) for item in value]
            return items if isinstance(value, tuple) else sorted(items)
        if isinstance(value, CodeType):
            arguments = value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            code = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
            return describe((*code, *arguments))
        if not isinstance(value, FunctionType) or value.__code__ in seen:
            return type(value).__name__, getattr(value, "__qualname__", None)
        seen.add(value.__code__)
        defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        home = str(value.__globals__.get("__name__"))
        # torch's own helpers are many, and its version stands for them.
        follow = home.partition(".")[0] == library != "torch"
        scope = {**value.__globals__, **members} if follow else {}
        named = [scope[each] for each in _names(value.__code__) if each in scope]
        wrapped = getattr(value, "__wrapped__", None)
        return home, describe((value.__code__, defaults, wrapped, *named))

    return content_hash(describe(function))


def _names(code: CodeType) -> list[str]:
    return [name for each in _nested(code) for name in each.co_names]


def is_outdated(name: str) -> bool:
    """Returns whether "MODULE:NAME" was imported from a file that now defines it otherwise."""
    try:
        function = inspect.unwrap(pkgutil.resolve_name(name))
        code, module = function.__code__, sys.modules[name.partition(":")[0]]
    except (AttributeError, ImportError):
        return False
    if code.co_filename != module.__file__:
        return False
    source = Path(code.co_filename).read_bytes()
    return code not in _nested(compile(source, code.co_filename, "exec", dont_inherit=True))


def _nested(code: CodeType) -> list[CodeType]:
    inner = (value for value in code.co_consts if inspect.iscode(value))
    return [code, *(each for value in inner for each in _nested(value))]
