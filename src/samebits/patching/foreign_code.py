"""Finds the code in a model that no known library wrote, and the state which that code can reach.

Such code may carry something from one sample to the next, as a step cache does.
"""

import inspect
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from ..hosts import accelerate, diffusers
from ..hosts.forwards import innermost
from ..stock.snapshot import home_of
from ..support.bytecode import names_in, only_observes, stores_anything
from ..support.torch_private import global_module_hooks
from ..support.weak_methods import function_of, owner_of
from .binding import ATTRIBUTE, forward
from .forward_wrappers import is_wrapping, wrapped_forward

State = dict[str, object]  # By a path that a user can follow.

_LIBRARIES = {"torch", "diffusers", "peft", "accelerate", "samebits", "builtins"}
_LIBRARIES |= {"bitsandbytes", "torchao", "optimum"}  # Quantisers keep only what weights give.
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_CHANGING = (Tensor, list, dict, set, deque)
_BOOKKEEPING = set(vars(nn.Module())) - {"_buffers"} | accelerate.ATTRIBUTES | diffusers.ATTRIBUTES
_FLAGS = ("True", "False")
_DEPTH = 10  # Of the references that are followed.


def foreign_code(modules: Sequence[Any]) -> list[Any]:
    """Lists what a forward of the first module would run of it, and which may change a result.

    That is forwards, processors, hooks and replaced functions, each with the module that it gets.
    """
    kinds: set[Any] = set(map(type, modules))
    kinds = {kind for kind in kinds if _functions_in(kind.forward)}
    found: list[Any] = [MethodType(type(m).forward, m) for m in modules if type(m) in kinds]
    if _functions_in(inner := wrapped_forward(modules[0])):
        found.append(partial(inner, modules[0]))
    hooks = [hook for table in global_module_hooks() for hook in table.values()]
    processors, layers = [], set()
    for module in modules[1:]:
        own = module.__dict__
        if own["_forward_hooks"] or own["_forward_pre_hooks"]:
            tables = own["_forward_pre_hooks"], own["_forward_hooks"]
            hooks += [partial(hook, module) for table in tables for hook in table.values()]
        if "forward" in own and function_of(own["forward"]) is not forward:
            found += _forwards_of(module)
        if "processor" in own:
            processors.append(own["processor"])
        if own.get(ATTRIBUTE):
            layers.add(own[ATTRIBUTE].bound)
    found += [hook for hook in hooks if not all(map(only_observes, _functions_in(hook)))]
    kinds = {kind for kind in set(map(type, processors)) if _functions_in(kind.__call__)}
    found += [each for each in processors if type(each) in kinds]
    for bound in layers:
        for functions in filter(None, (bound.functions, bound.native)):
            replacements = functions.replacements() if functions.why_changed() else ()
            found += [function for _, function in replacements if _functions_in(function)]
    return found


def stateful_wrapper(model: Any) -> str | None:
    """Names code around the model's wrappers that could keep something between its calls."""
    for each in _forwards_of(model):
        if any(isinstance(value, _CHANGING) for value in state_of([each], into=False).values()):
            return _name(each)
        for function in _functions_in(each):
            if stores_anything(function):
                return _name(function)
    return None


def state_of(code: Iterable[Any], *, into: bool = True) -> State:
    """Collects the values that the code can reach. With `into`, also those that modules hold."""
    found: State = {}
    seen: set[int] = set()
    names: set[str] = set()  # Those that the code uses, by which it may reach a submodule.
    waiting = deque((f"{_name(each)}#{i}", each, _DEPTH) for i, each in enumerate(code))
    while waiting:
        path, value, depth = waiting.popleft()
        if isinstance(value, Tensor):
            if not value.is_meta:  # Or it is offloaded.
                found[path] = value
                found[f"{path}._version"] = None if value.is_inference() else value._version
        elif isinstance(value, _SCALARS):
            found[path] = repr(value)
        elif depth and id(value) not in seen and (into or not isinstance(value, nn.Module)):
            seen.add(id(value))
            found.setdefault(path, value)
            if isinstance(value, FunctionType):
                names.update(names_in(value.__code__))
            waiting += ((path + name, each, depth - 1) for name, each in _parts(value, names))
    return found


def first_change(before: State, after: State, *, but_flags: bool = False) -> str | None:
    """Names a number or a tensor that is not as it was. A first call may set flags."""
    for path in after | before:
        old, new = before.get(path), after.get(path)
        if isinstance(old, Tensor) or isinstance(new, Tensor):
            is_changed, new = old is not new, None
        else:
            is_changed = (isinstance(old, str | int) or isinstance(new, str | int)) and old != new
        if is_changed and not (but_flags and new in _FLAGS):
            name, _, rest = path.partition("#")
            return f"{name} changes {rest.lstrip('0123456789').lstrip('.')}"
    return None


def _forwards_of(module: Any) -> list[Any]:
    """Lists the foreign forwards and hooks of diffusers' that are set on a module."""
    slot = innermost(module)
    if slot is None:
        return [module.forward]
    found = [hook for hook in slot.hooks if not _is_known(type(hook).__module__)]
    is_own = slot.function is type(module).forward
    if not is_own and _functions_in(slot.function):
        found.append(MethodType(slot.function, module))
    return found


def _functions_in(code: Any) -> list[FunctionType]:
    """Looks through methods and the libraries' decorators for a foreign function."""
    while (code := function_of(code)) is not None and not is_wrapping(code):
        if isinstance(code, partial):
            code = code.func
        elif isinstance(code, FunctionType) and not _is_known(home_of(code)):
            return [code]
        elif isinstance(code, FunctionType) or _is_known(type(code).__module__):
            code = getattr(code, "__wrapped__", None)
        else:
            code = type(code).__call__
    return []


def _parts(value: Any, names: Set[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", each) for key, each in list(value.items()))
    elif isinstance(value, list | tuple | deque | set):
        yield from ((f"[{index}]", each) for index, each in enumerate(list(value)))
    elif isinstance(value, partial):
        yield from (
            ("", value.func),
            (".args", value.args),
            (".keywords", (*value.keywords.values(),)),
        )
    elif isinstance(value, MethodType):
        yield from (("", function_of(value)), (".self", owner_of(value)))
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, ContextVar):
        yield ".get()", value.get(None)
    elif isinstance(value, nn.Module) or _is_foreign_object(value):
        kind = value if isinstance(value, type) else type(value)
        shared = {
            name: each
            for name, each in vars(kind).items()
            if isinstance(each, (*_SCALARS, *_CHANGING))
        }
        own = {} if isinstance(value, type) else getattr(value, "__dict__", {})
        for name, each in (shared | own).items():
            if name not in _BOOKKEEPING and not name.startswith(("__", "_samebits")):
                yield f".{name}", each
        if isinstance(value, nn.Module):
            children = value.named_children()
            yield from ((f".{n}", each) for n, each in children if n in names or n.isdigit())
        elif not isinstance(value, type):
            yield ".__call__", vars(kind).get("__call__")
            slots = [
                n
                for n, each in inspect.getmembers_static(kind)
                if type(each) is MemberDescriptorType
            ]
            yield from ((f".{name}", getattr(value, name, None)) for name in slots)
            if not slots and not hasattr(value, "__dict__"):  # Such as itertools.count.
                yield ".repr", repr(value)


def _parts_of_function(function: FunctionType) -> Iterator[tuple[str, Any]]:
    if _is_known(home_of(function)):
        yield from ((".wrapped", each) for each in _functions_in(function))
        return
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    reached = {}
    for name, cell in cells:
        with suppress(ValueError):  # It has no value yet.
            reached[name] = cell.cell_contents
    names = list(names_in(function.__code__))
    reached |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    reached |= {n: each for n, each in vars(function).items() if not n.startswith("__")}
    reached["defaults"] = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    for name, each in reached.items():
        if not isinstance(each, ModuleType):
            yield f".{name}", each
        elif not _is_known(each.__name__):
            yield from ((f".{name}.{n}", vars(each)[n]) for n in names if n in vars(each))


def _is_foreign_object(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    is_plumbing = isinstance(value, logging.Logger | ModuleType)
    return not (is_plumbing or _is_known(kind.__module__))


def _is_known(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _name(code: Any) -> str:
    functions = _functions_in(code)
    return functions[0].__code__.co_qualname if functions else type(code).__name__
