"""All of a block that its graphs depend on: its modules' attributes, code and weights' addresses.

A graph reads the weights where they lie, so an edit of their values needs no notice. A state holds
no module and no tensor, and checks itself with no loop in Python.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from itertools import chain, compress, starmap
from operator import attrgetter, is_not, itemgetter
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ..hosts import diffusers, peft, transformers_models
from ..stock.snapshot import FunctionSnapshot
from ..support.intercept import effects_on
from ..support.kernels_private import KERNEL_FUNCTIONS
from ..support.torch_private import CALL, COMPILED_CALL, HOOK_ATTRIBUTES, hooks_of, modules_of
from ..support.weak_methods import function_of, is_weak
from .known_code import code_of, is_known
from .layout import PLAIN, SCALARS, Unknown

ATTRIBUTE = "_samebits_replay"  # On a block.

_HEAVY = {"_modules", "_parameters", "_buffers", ATTRIBUTE, CALL, KERNEL_FUNCTIONS}
_NOT_OF_THE_BLOCK = _HEAVY | HOOK_ATTRIBUTES  # Its own hooks run around its graph.
_children, _tensors = itemgetter("_modules"), itemgetter("_parameters", "_buffers")
_form = attrgetter("shape", "dtype", "requires_grad")
_flat = chain.from_iterable

# For a module's attribute that belongs to the patch, it returns the code that this relies on. It
# raises Unknown if a graph cannot repeat what that does.
Vet = Callable[[str, Any], tuple[FunctionSnapshot, ...] | None]


class State:
    """Raises Unknown for a block that has anything but known parts."""

    def __init__(self, block: Any, device: torch.device, vet: Vet) -> None:
        self._tables: list[dict[Any, Any]] = []
        self._lists: list[Any] = []
        self._empty: list[Any] = []
        self._processors: list[Any] = []
        self._configurations: dict[int, Any] = {}
        self._recorded: set[str] = set()
        self._is_light: list[bool] = []
        self._functions: set[Any] = set()
        self._snapshots: set[FunctionSnapshot] = set()
        modules = modules_of(block)
        for module in modules:
            _require_known(module, device)
            if module is not block:
                self._take_hooks(module)
            left_out = _NOT_OF_THE_BLOCK if module is block else _HEAVY
            self._is_light += (name not in left_out for name in vars(module))
            for name, value in vars(module).items():
                if name in left_out:
                    continue
                if (snapshots := vet(name, value)) is None:
                    self._take(name, value)
                else:
                    self._snapshots.update(snapshots)
        if reason := self._why_not_stock():
            raise Unknown(reason)
        kinds = frozenset(map(type, [*modules, *self._processors]))
        self._code = code_of(kinds, frozenset(self._functions))
        self._outline, self._values = self._read(block)

    def holds(self, block: Any) -> bool:
        outline, values = self._read(block)
        if any(self._empty) or outline != self._outline:
            return False
        others = compress(zip(values, self._values, strict=True), map(is_not, values, self._values))
        return all(starmap(_is_same, others)) and self._code.holds() and not self._why_not_stock()

    def _why_not_stock(self) -> str | None:
        replaced = map(FunctionSnapshot.why_changed, self._snapshots)
        elsewhere = map(diffusers.why_not_local_sdpa, self._processors)
        other = map(transformers_models.why_not_sdpa, self._configurations.values())
        reason = next(filter(None, chain(replaced, elsewhere, other)), None)
        return reason or transformers_models.why_recorded(self._recorded)

    def _read(self, block: Any) -> tuple[list[Any], list[Any]]:
        """Returns what is compared by equality, and the attributes, which may be anything."""
        modules = modules_of(block)
        own: list[Any] = list(map(vars, modules))
        slots = list(_flat(map(_tensors, own)))
        weights = list(_flat(map(dict.values, slots)))
        kinds = list(map(type, chain(modules, self._processors, weights)))
        tables = [*own, *slots, *map(_children, own), *self._tables]
        plain = list(compress(weights, map(PLAIN.__contains__, map(type, weights))))
        outline: list[Any] = [
            *(kinds, list(_flat(tables)), list(map(len, chain(tables, self._lists)))),
            *(list(map(each, plain)) for each in (Tensor.data_ptr, Tensor.stride, _form)),
            list(map(id, _flat(map(dict.values, map(_children, own))))),
            effects_on(modules),
        ]
        values = [
            *compress(_flat(map(dict.values, own)), self._is_light),
            *_flat(map(dict.values, self._tables)),
            *_flat(self._lists),
        ]
        return outline, values

    def _take_hooks(self, module: Any) -> None:
        """Accepts only those of transformers, which do nothing unless a call asks for outputs."""
        for hook in hooks_of(module):
            if (name := transformers_models.recorded_by(hook)) is None:
                raise Unknown(f"its {type(module).__name__} has hooks")
            self._recorded.add(name)

    def _take(self, name: str, value: Any) -> None:
        """Notes what may change inside an attribute."""
        kind = type(value)
        if kind in SCALARS:
            return
        if isinstance(value, dict | list | set) and not value:
            self._empty.append(value)
            return
        inside: Iterable[Any]
        if isinstance(value, dict):
            self._tables.append(value)
            inside = value.values()
        elif kind in (list, set, tuple):
            self._lists.append(value)
            inside = value
        elif isinstance(value, Enum):
            return
        elif kind in (FunctionType, BuiltinFunctionType) and name != "forward":
            self._functions.add(value)
            return
        elif name == "processor" and is_known(kind):
            self._processors.append(value)
            inside = [vars(value)]
        elif transformers_models.is_configuration(value):
            inside = [vars(value)] * (id(value) not in self._configurations)
            self._configurations[id(value)] = value
        else:
            raise Unknown(f"the {name} of one of its modules is a {kind.__name__}")
        for each in inside:
            self._take(f"content of the {name}", each)


def _require_known(module: Any, device: torch.device) -> None:
    kind, own = type(module).__name__, vars(module)
    if not is_known(type(module)):
        raise Unknown(f"it has a {kind}, whose code is not known")
    if own.get(COMPILED_CALL) or (CALL in own and not any(effects_on([module]))):
        raise Unknown(f"its {kind} is compiled, placed or traced")
    if module.training and own.get("p" if isinstance(module, nn.Dropout) else "attention_dropout"):
        raise Unknown("it draws random numbers")
    if peft.is_adapted(module) and not peft.is_plain_lora(module):
        raise Unknown("it has an adapter that is not a plain LoRA")
    if "processor" in _children(own):
        raise Unknown("its processor has weights")
    for x in _flat(map(dict.values, _tensors(own))):
        if x is not None and (type(x) not in PLAIN or x.device != device):
            raise Unknown(f"its {kind} has a weight that is not a plain one on {device}")


def _is_same(now: Any, before: Any) -> bool:
    """Compares two objects, such as a LoRA's scale, which diffusers sets anew in each call."""
    if isinstance(before, MethodType):
        return is_weak(now) and function_of(now) is function_of(before)
    return type(now) is type(before) and type(now) in SCALARS and repr(now) == repr(before)
