"""Cuts short the request that one of diffusers' standard pipelines is running."""

import ast
import inspect
import sys
import textwrap
import traceback
import weakref
from functools import cache
from types import CodeType, FrameType
from typing import Any

_END = "maybe_free_model_hooks"  # What a pipeline calls after its decoder.
_LOCAL = "<cut short>"


class CutShort:
    """A request that skips its remaining steps, decodes what it has, and then raises.

    Only the request's frame owns it, so one that ends in another error leaves nothing behind.

    Attributes:
        errors: Those of its calls, each with its gravity. The gravest is raised.
    """

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self.errors: dict[int, Exception] = {}
        end = vars(pipeline)[_END] = weakref.proxy(self)
        self._remove = weakref.finalize(self, _remove, vars(pipeline), end)

    @classmethod
    def of(cls, pipeline: Any) -> "CutShort | None":
        """Cuts this thread's request short. None if there is none that is sure to reach its end."""
        request = _request_of(pipeline)
        if request is None or not reaches_its_end(request.f_code):
            return None
        if request.f_locals.get("output_type", "latent") == "latent":  # It may return early.
            return None
        if _LOCAL not in request.f_locals:
            request.f_locals[_LOCAL] = cls(pipeline)
        pipeline._interrupt = True
        made: CutShort = request.f_locals[_LOCAL]
        return made

    def __call__(self) -> None:
        self._remove()
        getattr(self._pipeline, _END)()
        request = _request_of(self._pipeline)
        if request and request.f_locals.get(_LOCAL) is self:  # Or a traceback has kept an old one.
            raise self.errors.pop(max(self.errors))


@cache
def reaches_its_end(code: CodeType) -> bool:
    """Tells whether a pipeline's call makes its last call on every way that gives pixels."""
    try:
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return False
    for statement in function.body:
        if ast.unparse(statement) == f"self.{_END}()":
            return True
        if _may_return(statement):
            return False
    return False


def _may_return(node: ast.AST) -> bool:
    if isinstance(node, ast.If) and ast.unparse(node.test) == "output_type == 'latent'":
        return any(map(_may_return, node.orelse))
    inside = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Return) or any(map(_may_return, inside))


def _remove(attributes: dict[str, Any], end: object) -> None:
    if attributes.get(_END) is end:
        del attributes[_END]


def _request_of(pipeline: Any) -> FrameType | None:
    code = getattr(inspect.unwrap(type(pipeline).__call__), "__code__", None)
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(
        (f for f in frames if f.f_code is code and f.f_locals.get("self") is pipeline), None
    )
