"""How an attention joins transformers' own, and where transformers treats "sdpa" by its name."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, wraps
from types import CodeType, FunctionType
from typing import Any

from ..support.console import warn

_OURS, _SDPA = "samebits", "sdpa"


def add_implementation(around: Callable[..., Any]) -> None:
    """Registers "samebits", whose calls are `around(the function of "sdpa", *arguments)`."""
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

    functions = AttentionInterface()
    if _OURS in functions:
        return

    def attention(module: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
        if query.shape[2] == 1:  # The host sets the pace of a step of generation.
            return functions[_SDPA](module, query, *args, **kwargs)
        return around(functions[_SDPA], module, query, *args, **kwargs)

    _check_as_sdpa(PreTrainedModel)
    # With no mask function of its name, an attention would be given no mask at all.
    AttentionMaskInterface.register(_OURS, AttentionMaskInterface()[_SDPA])
    AttentionInterface.register(_OURS, attention)


def _check_as_sdpa(base: Any) -> None:
    """Wraps a model's check of its attention, which lets any registered name through.

    gpt-oss, which "sdpa" refuses, would then silently lose its attention sinks.
    """
    choose: Callable[..., str] = base.get_correct_attn_implementation

    @wraps(choose)
    def check(self: Any, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        if requested_attention != _OURS:
            return choose(self, requested_attention, *args, **kwargs)
        choose(self, _SDPA, *args, **kwargs)
        homes = [kind.__module__ for kind in type(self).__mro__ if base in kind.__mro__[1:]]
        return _SDPA if any(map(_needs_the_name, homes)) else _OURS

    base.get_correct_attn_implementation = check


@cache
def _needs_the_name(home: str) -> bool:
    """Says whether a model's Python module may take another path for "sdpa", and warns if so."""
    for value in list(getattr(sys.modules.get(home), "__dict__", {}).values()):
        is_table = isinstance(value, dict) and isinstance(value.get(_SDPA), type)
        is_own_class = isinstance(value, type) and value.__module__ == home
        members = vars(value).values() if is_own_class else [value]
        if is_table or any(map(_compares_the_name, members)):
            warn(f'{home} looks for the name "sdpa", so its models run that, and not "samebits"')
            return True
    return False


def _compares_the_name(member: object) -> bool:
    function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    if not isinstance(function, FunctionType):
        return False
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return {_SDPA, "_attn_implementation"} <= set(_words(code))


def _words(constant: object) -> Iterator[object]:
    """Yields the names and constants of some code, and of the code inside it."""
    if isinstance(constant, CodeType):
        yield from _words((constant.co_names, constant.co_consts))
    elif isinstance(constant, tuple | frozenset):
        for each in constant:
            yield from _words(each)
    else:
        yield constant
