"""What differs at one call that both runs have, beside its results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..formats.trace import PIPELINE, Call, Value, weight_name
from .judge import Verdict, Whole, differ_whole
from .pairing import Pairing, Side, lone_names, same_names

T = TypeVar("T")
ABSENT = "none"
_OPTIONS = ("bool", "str")
_MAY_BE_ABSENT = ("device", "LoRA", "samebits patch", "attention backend")


@dataclass(frozen=True)
class Place:
    pairing: Pairing
    judge: Whole
    call: int

    @property
    def module(self) -> str:
        return self.pairing.first.trace.calls[self.call].module

    @property
    def title(self) -> str:
        return title_of(self.module)

    @cached_property
    def parent(self) -> "Place | None":
        outer = next((each for each in self.pairing.around(self.call) if each != self.call), None)
        return None if outer is None else Place(self.pairing, self.judge, outer)

    @cached_property
    def inputs(self) -> dict[str, Verdict]:
        """Tensors and numbers. One that only one run passes may be a default in the other."""
        given = {
            name: self.judge.differ(a, b)
            for name, (a, b) in self._arguments.items()
            if a.shape or a.dtype not in _OPTIONS
        }
        return given | dict.fromkeys(self.lone_inputs)

    @cached_property
    def options(self) -> list[str]:
        """The flags and strings that differ."""
        return [
            name for name, (a, b) in self._arguments.items() if name not in self.inputs and a != b
        ]

    @cached_property
    def lone_inputs(self) -> list[str]:
        """The tensors that only one run passes."""
        a, b = self._both(lambda side, call: side.values(call.inputs))
        either = a | b
        return [name for name in lone_names(a, b) if either[name].shape]

    @cached_property
    def weights(self) -> dict[str, Verdict]:
        """The verdicts on the weights in and below the module. A missing adapter is a setting."""
        a, b = self._weights
        shared = {name: differ_whole(a[name], b[name]) for name in a if name in b}
        return shared if "LoRA" in self.settings else dict.fromkeys(a | b) | shared

    @cached_property
    def own_weights(self) -> dict[str, Verdict]:
        """The same without those of the modules inside it, which their own results cover."""
        calls, own = self.pairing.first.trace.calls, weight_name(self.module, "")
        called = {weight_name(calls[each].module, "") for each in self.pairing.twins}
        inside = tuple(each for each in called if each.startswith(own) and each != own)
        return {
            name: differs for name, differs in self.weights.items() if not name.startswith(inside)
        }

    @cached_property
    def settings(self) -> dict[str, tuple[str, str]]:
        """The settings that differ. One of torch's counts only if both runs recorded it."""
        a, b = self._both(lambda side, call: side.trace.settings[call.settings])
        names = [name for name in a | b if name in _MAY_BE_ABSENT or (name in a and name in b)]
        both = {name: (a.get(name, ABSENT), b.get(name, ABSENT)) for name in names}
        a, b = (side.trace.environment for side in self.pairing.sides)
        both |= {name: (a.get(name, ABSENT), b.get(name, ABSENT)) for name in a | b}
        ours, theirs = self._weights
        dtypes = (
            (ours[n].dtype, theirs[n].dtype)
            for n in ours
            if n in theirs and differ_whole(ours[n], theirs[n])
        )
        both["dtype of the weights"] = next(((x, y) for x, y in dtypes if x != y), ("", ""))
        if batches := self.judge.batches:
            both["batch"] = str(batches[0]), str(batches[1])
        return {name: (x, y) for name, (x, y) in both.items() if x != y}

    @cached_property
    def _arguments(self) -> dict[str, tuple[Value, Value]]:
        a, b = self._both(lambda side, call: side.values(call.inputs))
        return {name: (a[name], b[other]) for name, other in same_names(a, b).items()}

    @cached_property
    def _weights(self) -> list[dict[str, Value]]:
        prefix = weight_name(self.module, "")
        tables = self._both(lambda side, call: side.values(side.trace.weights[call.weights]))
        return [
            {name: table[name] for name in table if name.startswith(prefix)} for table in tables
        ]

    def _both(self, read: Callable[[Side, Call], T]) -> list[T]:
        return list(map(read, self.pairing.sides, self.pairing.calls(self.call)))


def title_of(module: str) -> str:
    return {"": "the model", PIPELINE: "the pipeline"}.get(module, f'"{module}"')


def having(verdict: Verdict, verdicts: Mapping[str, Verdict]) -> list[str]:
    return [name for name, differs in verdicts.items() if differs is verdict]


def listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
