"""Tells which formula a model's own rotary function computes, from the tensor operations it makes.

transformers' models share the name `rotary_pos_emb`, but pair other channels or round elsewhere.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any, Literal

import torch
from torch import Tensor, fx
from torch.fx.proxy import GraphAppendingTracer

from .functions import llama

Formula = Literal["llama", "float32", "gpt-oss"]
Read = tuple[Callable[[], object], object]  # How to look a thing up, and what it was.


def _in_float32(x: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype) -> Tensor:
    return llama(x.float(), cos, sin).to(dtype)


def _gpt_oss(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x1, x2 = torch.chunk(x, 2, dim=-1)
    return torch.cat((x1 * cos - x2 * sin, x2 * cos + x1 * sin), dim=-1)


def _spelled(formula: Formula, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, axis: int) -> Any:
    rotations: dict[Formula, Callable[..., Tensor]] = {
        "llama": llama,
        "float32": partial(_in_float32, dtype=q.dtype),
        "gpt-oss": _gpt_oss,
    }
    return tuple(rotations[formula](x, cos.unsqueeze(axis), sin.unsqueeze(axis)) for x in (q, k))


_found: dict[type, tuple[Formula | None, list[Read]]] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def formula_of(module_class: Any) -> Formula | None:
    """Returns the formula of the class's own forward, or None if it is not a known one."""
    formula, reads = _found.get(module_class, (None, []))
    if reads and all(look_up() is value for look_up, value in reads):
        return formula
    reads = [(partial(getattr, module_class, "forward"), module_class.forward)]
    function = _wrapped_function(module_class)
    try:
        reads += _reads(function or module_class.forward, set())
        found = _expression(function or partial(module_class.forward, None))
    except Exception:  # It is not straight-line code on its arguments.
        found = None
    known: tuple[Formula, ...] = "llama", "float32", "gpt-oss"
    formula = next((each for each in known if _expression(partial(_spelled, each)) == found), None)
    _found[module_class] = formula, reads
    return formula


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def wraps_function(module_class: Any) -> bool:
    return _wrapped_function(module_class) is not None


def _wrapped_function(module_class: Any) -> FunctionType | None:
    """Returns the function of which `kernels` made this class, if it did."""
    if not module_class.forward.__module__.startswith("kernels."):
        return None
    return inspect.getclosurevars(module_class.forward).nonlocals.get("func")


def _reads(function: FunctionType, seen: set[FunctionType]) -> Iterator[Read]:
    """Yields the code and the globals that it runs. Raises if it branches, or reads any other."""
    code = function.__code__
    seen.add(function)
    yield partial(getattr, function, "__code__"), code
    instructions = list(dis.get_instructions(code))
    if function.__closure__ or any(each.is_jump_target for each in instructions):
        raise LookupError
    for name in {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}:
        value = function.__globals__[name]
        yield partial(function.__globals__.get, name), value
        if isinstance(value, FunctionType):
            yield from () if value in seen else _reads(value, seen)
        elif value is not torch:
            raise LookupError


def _expression(function: Callable[..., Any]) -> str | None:
    """Writes out the results in terms of the arguments. Unlike fx's tracer, it patches nothing."""
    graph = fx.Graph()
    tracer = GraphAppendingTracer(graph)
    names = "q", "k", "cos", "sin", "axis"
    results = function(*[fx.Proxy(graph.placeholder(name), tracer) for name in names])
    output = graph.output(tracer.create_arg(results))
    if any(not node.users and node.op != "output" for node in graph.nodes):
        return None  # That may be a write.

    def text(node: fx.Node) -> Any:
        return node.op, node.target, fx.map_arg((node.args, node.kwargs), text)

    return repr(text(output))
