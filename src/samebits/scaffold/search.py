"""Finds a small configuration and inputs with which a model runs.

Each guess is run. The one that got furthest, by torch's calls before its error, is varied next.
"""

import heapq
import inspect
import math
import pkgutil
import re
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from ..spec import Draw
from ..spec_parts.classes import Whole, random_model
from . import sizes
from .inputs import Guesser, Inputs
from .sizes import Config

_CPU = torch.device("cpu")
_MOST_WEIGHTS, _LARGEST_TENSOR = 40_000_000, 10_000_000
# Of work in all, and since the last step forward. One is about a millisecond, but is not timed.
_BUDGET, _PATIENCE = 20_000, 2_500
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.randn)
_UNBUILT = -(10**9)


@dataclass(frozen=True)
class Attempt:
    """A guess, and how it went. `expressions` are its inputs, and `place` is the error's line."""

    config: Config
    inputs: Inputs
    expressions: Mapping[str, str]
    progress: int
    error: str | None = None
    widths: tuple[int, int] | None = None
    place: str | None = None
    called: list[type] = field(default_factory=list)
    blocks: list[type] = field(default_factory=list)


class _Watch(torch.overrides.TorchFunctionMode):
    """Counts torch's calls, stops a guess that is too large, and notes a projection that fails."""

    def __init__(self, allowance: float) -> None:
        super().__init__()
        self.calls, self.cost, self._allowance = 0, 1.0, allowance
        self.widths: tuple[int, int] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if re.fullmatch(r"linear|conv(_transpose)?\dd", name) and len(args) > 1:
            x, weight = args[:2]
            is_conv = name != "linear" and x.dim() == weight.dim()
            got, wanted = x.shape[1 if is_conv else -1], weight.shape[0 if "tr" in name else 1]
            self.widths = (got, wanted) if got != wanted else None
        out = func(*args, **(kwargs or {}))
        self.calls, self.widths = self.calls + 1, None
        if isinstance(out, Tensor):
            self.cost += 0.03 + out.numel() / 500_000
            self._allowance -= out.numel() * (func in _FACTORIES)
            if out.numel() > _LARGEST_TENSOR or self._allowance < 0:
                raise MemoryError("it is too large for a quick check")
        return out


class Search:
    """For one method of the class `model`. What the author has given is never varied."""

    def __init__(self, model: str, method: str, config: Config, inputs: Mapping[str, str]) -> None:
        self._model, self._method, self._config, self._inputs = model, method, config, inputs
        kind = pkgutil.resolve_name(model)
        self._defaults = sizes.defaults_of(kind) | config
        has_class = bool(getattr(kind, "config_class", None))
        self._guesser = Guesser(inspect.unwrap(getattr(kind, method)), list(inputs), has_class)
        self._built: dict[str, Whole | tuple[int, str]] = {}
        self._tried, self._spent = dict[str, Attempt](), 0.0

    def run(self) -> Attempt:
        """Returns one that has no error, or else the one that got furthest."""
        starts = self._guesser.starts(self._defaults, self._method == "decode")
        best = self._climb(self._attempt(sizes.first_configs(self._defaults)[0], starts[0]), 0)
        if best.progress < 0 or best.error is None:
            return best
        fitted = [self._fitted(self._attempt(best.config, each)) for each in starts]
        for start in sorted(fitted, key=_rank):
            if best.error and self._spent < _BUDGET:
                best = min(best, self._climb(start, math.inf), key=_rank)
        return best

    def _climb(self, start: Attempt, goal: float) -> Attempt:
        """Varies the best attempt until one runs or gets to `goal`, or none gets further."""
        best, order, outcomes = start, count(), {(start.progress, start.error)}
        queue = [(-start.progress, stage, next(order), start) for stage in (0, 1)]
        limit = self._spent + _PATIENCE
        while queue and best.error and best.progress < goal and self._spent < limit:
            _, of_config, _, varied = heapq.heappop(queue)
            for attempt in self._variations(varied, of_config):
                if _rank(attempt) < _rank(best):
                    best, limit = attempt, min(self._spent, _BUDGET) + _PATIENCE
                if best.error is None or best.progress >= goal or self._spent > limit:
                    break
                if (attempt.progress, attempt.error) not in outcomes:
                    outcomes.add((attempt.progress, attempt.error))
                    for stage in (0, 1):
                        heapq.heappush(queue, (-attempt.progress, stage, next(order), attempt))
        return best

    def _variations(self, attempt: Attempt, of_config: int) -> Iterator[Attempt]:
        config, inputs, defaults = attempt.config, attempt.inputs, self._defaults
        if of_config:
            configs = *sizes.first_configs(defaults), *sizes.other_configs(config, defaults)
            yield from (self._fitted(self._attempt(each, inputs)) for each in configs)
        elif attempt.progress >= 0:
            others = inputs, *self._guesser.others(inputs)
            yield from (self._fitted(self._attempt(config, each)) for each in others)

    def _fitted(self, attempt: Attempt) -> Attempt:
        """Changes the sizes that its errors point to, for as long as that gets it further."""
        if attempt.error is None or attempt.progress < 0:
            return attempt
        for inputs in self._guesser.fitted(attempt.inputs, attempt.error, attempt.widths):
            if _rank(other := self._attempt(attempt.config, inputs)) < _rank(attempt):
                return self._fitted(other)
        return attempt

    def _attempt(self, config: Config, inputs: Inputs) -> Attempt:
        config, expressions = config | self._config, inputs.expressions() | dict(self._inputs)
        if (key := repr((sorted(config.items()), sorted(expressions.items())))) not in self._tried:
            self._tried[key] = self._run(config, inputs, expressions)
        return self._tried[key]

    def _run(self, config: Config, inputs: Inputs, expressions: Mapping[str, str]) -> Attempt:
        attempt, whole = partial(Attempt, config, inputs, expressions), self._whole(config)
        if isinstance(whole, tuple):
            return attempt(*whole)
        draw, watch = Draw("", _CPU, portable=False), _Watch(_MOST_WEIGHTS)
        scope = {"torch": torch, "normal": partial(draw.normal, dtype=torch.bfloat16)}
        called: list[Any] = []
        hooks = [
            m.register_forward_pre_hook(lambda m, _: called.append(m)) for m in whole.modules()
        ]
        try:
            with _Watch(_LARGEST_TENSOR):
                values = {name: eval(text, scope) for name, text in expressions.items()}
            with watch:
                outputs = whole(**values)
            if not sum(each.numel() for each in outputs) or any(x.isnan().any() for x in outputs):
                raise ValueError("it returns no floating tensor, or one with NaN")
        except Exception as error:  # A wrong guess may raise anything.
            return attempt(watch.calls, _described(error), watch.widths, _place(error))
        finally:
            self._spent += watch.cost
            for hook in hooks:
                hook.remove()
        blocks = set(whole.blocks())
        return attempt(
            watch.calls,
            called=list(dict.fromkeys(map(type, called[1:]))),
            blocks=list(dict.fromkeys(type(each) for each in called if each in blocks)),
        )

    def _whole(self, config: Config) -> Whole | tuple[int, str]:
        """Returns the model, or how far its constructor got and why. Only the last is kept."""
        if (key := repr(sorted(config.items()))) not in self._built:
            self._built = {k: v for k, v in self._built.items() if isinstance(v, tuple)}
            draw, watch = Draw("", _CPU, portable=False), _Watch(2 * _MOST_WEIGHTS)
            try:
                with watch:
                    model = random_model(draw, torch.bfloat16, self._model, sizes.nested(config))
                self._built[key] = Whole(model, self._method, _CPU)
            except Exception as error:  # As above.
                calls = 0 if isinstance(error, MemoryError) else watch.calls
                self._built[key] = _UNBUILT + calls, _described(error)
            self._spent += watch.cost
        return self._built[key]


def _rank(attempt: Attempt) -> tuple[bool, int]:
    """Sorts the best first."""
    return attempt.error is not None, -attempt.progress


def _place(error: Exception) -> str | None:
    """Names the last line of the model's own code that ran."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_globals.get("__name__", "torch.").startswith(("torch.", "samebits.")):
            return f"{frame.f_code.co_filename}:{line}"
    return None


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]
