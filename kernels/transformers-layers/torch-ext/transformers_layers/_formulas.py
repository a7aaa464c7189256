"""Tells which known formula a module's own forward is, from the steps that it takes.

A class's name says nothing: OLMo 2 has Llama's norm in all but the place of one rounding.
"""

import dis
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn import functional


def llama_norm(module: Any, x: Any) -> Any:
    wide = x.to(torch.float32)
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + module.variance_epsilon)
    return module.weight * normed.to(x.dtype)


def gated_mlp(module: Any, x: Any) -> Any:
    return module.down_proj(module.act_fn(module.gate_proj(x)) * module.up_proj(x))


def _silu(module: Any, x: Any) -> Any:
    return functional.silu(x)


def _silu_perhaps_in_place(module: Any, x: Any) -> Any:
    return functional.silu(x, inplace=module.inplace)


def _chosen_function(module: Any, x: Any) -> Any:
    return module.act(x)


def formula_of(module: nn.Module) -> Callable[..., Any] | None:
    """Returns the function above that the forward of the module's class is, if it is one."""
    forward = type(module).forward
    if not isinstance(forward, FunctionType):
        return None
    code, formula = _found.get(forward, (None, None))
    if code is not forward.__code__:
        formula = _KNOWN.get(_steps(forward))
        _found[forward] = forward.__code__, formula
    return formula


def activation_of(module: Any) -> str | None:
    """Returns gated-activation's name for what the module computes, if it has one."""
    formula = formula_of(module)
    if formula is _silu or (formula is _silu_perhaps_in_place and not module.inplace):
        return "silu"
    if formula is _chosen_function and type(act := module.act) is partial:
        is_tanh = (act.func, act.args, act.keywords) == (_GELU, (), {"approximate": "tanh"})
        return "gelu_tanh" if is_tanh else None
    return None


class _Term:
    """Stands for any value, and writes down each step that is taken with it."""

    __iadd__ = __imul__ = None  # Python would take them for steps that write nothing.

    def __init__(self, text: str, steps: list[str]) -> None:
        self._text, self._steps = text, steps

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> "_Term":
        return _Term(f"{self}.{name}", self._steps)

    def __call__(self, *args: Any, **kwargs: Any) -> "_Term":
        return self._step(f"{self}{args}{kwargs}")

    def __add__(self, other: object) -> "_Term":
        return self._step(f"{self} + {other!r}")

    def __mul__(self, other: object) -> "_Term":
        return self._step(f"{self} * {other!r}")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return args[0]._step(f"{function}{args}{kwargs or {}}")

    def _step(self, text: str) -> "_Term":
        self._steps.append(text)
        return _Term(f"step{len(self._steps)}", self._steps)


def _steps(function: FunctionType) -> tuple[str, ...]:
    """Lists what it does with a module and a tensor. Empty unless it always does just that."""
    instructions = list(dis.get_instructions(function))
    read = (function.__globals__.get(x.argval) for x in instructions if x.opname == "LOAD_GLOBAL")
    if function.__closure__ or any(x.is_jump_target or x.opname in _EFFECTS for x in instructions):
        return ()
    if not all(isinstance(each, ModuleType) and each in _TORCH for each in read):
        return ()
    steps: list[str] = []
    try:
        result = function(_Term("module", steps), _Term("x", steps))
    except Exception:  # It takes a step that no known formula has.
        return ()
    return *steps, repr(result)


_GELU, _TORCH = functional.gelu, (torch, nn, functional)
_EFFECTS = ("POP_TOP", "STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "IMPORT_NAME")
_FORMULAS: list[Any] = [llama_norm, gated_mlp, _silu, _silu_perhaps_in_place, _chosen_function]
# A formula has no steps where another library has replaced one of its functions.
_KNOWN = {steps: formula for formula in _FORMULAS if (steps := _steps(formula))}
_found: WeakKeyDictionary[FunctionType, tuple[CodeType, Any]] = WeakKeyDictionary()
