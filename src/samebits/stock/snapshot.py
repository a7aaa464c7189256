"""Notices that a function which a layer stands in for has been replaced at run time.

Users and other libraries replace such functions, and a layer that went on would silently undo that.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import repeat
from operator import attrgetter
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_TORCH_HOMES = ("torch.functional", "torch._tensor")  # Of the Python functions in torch itself.
_code_of = attrgetter("__code__")


class FunctionSnapshot:
    """Functions, each named "MODULE:NAME", as they are now.

    One that is missing, or is not its library's own, counts as replaced from the start. That is
    not asked of the `proved` ones, which were just shown to be equal to a library's.
    """

    def __init__(self, names: Iterable[str], proved: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        self._owners: list[Any] = []
        self._attributes: list[str] = []
        self._functions: list[Any] = []
        self._reasons: list[str] = []
        for name in self.names:
            self._add(name, is_proved=False)
        for name in sorted(set(proved).difference(self.names)):
            self._add(name, is_proved=True)
        # A reloader may put new code into the same function.
        self._in_python = [each for each in self._functions if hasattr(each, "__code__")]
        self._code = list(map(_code_of, self._in_python))
        entries = zip(self._owners, self._attributes, self._functions, self._reasons, strict=True)
        self._traceable = [entry for entry in entries if "Tensor." not in entry[3]]

    @property
    def identity(self) -> object:
        """Returns a value that is equal for two snapshots of the very same functions."""
        return *self._in_python, *self._code

    def why_changed(self, is_compiling: bool = False) -> str | None:
        """Names the first that was replaced. The usual answer takes no loop in Python."""
        if is_compiling:  # The compiler keeps these lookups as its guards.
            for owner, attribute, function, reason in self._traceable:
                if getattr(owner, attribute, None) is not function:
                    return reason
            return None
        now = list(map(getattr, self._owners, self._attributes, repeat(None)))
        if now == self._functions and list(map(_code_of, self._in_python)) == self._code:
            return None
        return next(self.replacements())[0]

    def replacements(self) -> Iterator[tuple[str, Any]]:
        """Yields the reason for each that was replaced, and what is there now."""
        code = dict(zip(self._in_python, self._code, strict=True))
        entries = zip(self._owners, self._attributes, self._functions, self._reasons, strict=True)
        for owner, attribute, function, reason in entries:
            now = getattr(owner, attribute, None)
            if now is not function or getattr(now, "__code__", None) is not code.get(now):
                yield reason, now

    def _add(self, name: str, *, is_proved: bool) -> None:
        module, path = name.split(":")
        *classes, attribute = path.split(".")
        owner: object = sys.modules.get(module)
        owner = reduce(lambda outer, inner: getattr(outer, inner, None), classes, owner)
        function = getattr(owner, attribute, None)
        if function is None:
            reason = f"{module} has no {path}"
        elif classes:
            reason = f"{path} has been replaced on the class"
        else:
            reason = f"{module}.{path} has been replaced"
        self._owners.append(owner)
        self._attributes.append(attribute)
        is_own = (is_proved and function is not None) or _is_own(function, module, attribute)
        self._functions.append(function if is_own else object())
        self._reasons.append(reason)


def home_of(function: object) -> str:
    """Names the module that defined it. `__module__` would not, since functools.wraps copies it."""
    return str(getattr(function, "__globals__", {}).get("__name__", ""))


def _is_own(function: object, module: str, attribute: str) -> bool:
    if isinstance(function, _BUILT_IN):
        # torch gives some operators the method of another name.
        return function.__name__ == attribute or attribute.startswith("__")
    home, library = home_of(function), module.partition(".")[0]
    # diffusers may move or decorate one. In torch that would be a wrapper, such as compile's.
    if library == "torch":
        return home == module or (module == library and home in _TORCH_HOMES)
    return home == module or home.startswith(f"{library}.")
