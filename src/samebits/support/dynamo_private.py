"""All that the compile backend takes from the private names of Dynamo, which captures graphs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from inspect import signature
from typing import Any

import torch
from torch._dynamo import convert_frame, exc
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource

# What a backend raises to have Dynamo capture a graph again, or in parts.
SIGNALS = (exc.RestartAnalysis, exc.SkipFrame, *exc.exceptions_allowed_to_be_fallback)

# The attributes in which torch's wrappers of a backend, DDP's among them, keep it.
_WRAPPED = ("_torchdynamo_orig_backend", "compiler_fn", "backend_compile_fn", "__self__", "func")


def surround_frames(backend: object, around: Callable[[], AbstractContextManager[object]]) -> None:
    """Has Dynamo capture and compile each frame for that backend inside `around()`.

    Dynamo has no hook before a capture, and calls no backend for a frame that leaves no graph.
    Frames for other backends pass through untouched.
    """
    stock = convert_frame._compile
    place = list(signature(stock).parameters).index("compiler_fn")

    @wraps(stock)
    def compile_frame(*args: Any, **kwargs: Any) -> Any:
        compiler = args[place] if place < len(args) else kwargs["compiler_fn"]
        with around() if _wraps(compiler, backend) else nullcontext():
            return stock(*args, **kwargs)

    convert_frame._compile = compile_frame


def _wraps(wrapper: object, backend: object) -> bool:
    seen = [wrapper]
    for each in seen:
        inner = (getattr(each, name, None) for name in _WRAPPED)
        seen += [x for x in inner if x is not None and not any(x is y for y in seen)]
    return any(each is backend for each in seen)


def guard(read: Callable[[], object], name: str) -> None:
    """Has the frame that is being compiled compile anew wherever `read()` gives another value."""

    def create(builder: Any, _: object) -> None:
        expected = read()
        stack = () if torch.__version__ < "2.11" else (None,)
        builder.guard_manager.root.add_lambda_guard(lambda _: read() == expected, [name], *stack)

    install_guard(GlobalStateSource().make_guard(create))
