"""Keeps the results of weights that see only the timestep or the prompt, so that those can leave.

While such a weight passes through the device, torch's own call makes its result for every step
that is expected. A result is found again by the bytes of its input.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..hosts.torch_settings import kernel_settings
from ..support.torch_private import any_requires_grad, version_of
from .dataflow import TIMESTEP, Node
from .tensor import Placed, apply_each
from .weight import Form, Weight

_PROMPTS = 2  # Guidance has a second.
_FEWEST_STEPS = 3
_WEIGHT_OVER_TABLE = 3  # The least. A code saves a third as it is.
_WEIGHTS_OVER_INPUT = 16  # The least, since each call reads the input back.
_MODEL_OVER_WEIGHTS = 256  # The most, since reading it back stops the host from running ahead.
_MOST_MISSES = 6  # In a row. Two prompts, each with a first and a corrected guess, make four.
_SMALL_INPUT = 2**20


class Use(NamedTuple):
    """One call of a linear. `node` is its input, or None if that depends on the sample."""

    node: Node | None
    input_bytes: int
    result_bytes: int


class Result(NamedTuple):
    made_with: tuple[object, ...]
    bias: Tensor | None
    tensor: Tensor


Row = dict[Placed, Result]


@dataclass(eq=False)
class Table:
    """The results of the weights that share one input.

    Attributes:
        sizes: Of one result of each weight.
        rows: By the bytes of the input, from the oldest.
        biases: Those that went into them.
        bias_bytes: What those held then. An edit of `.data` leaves no other mark.
    """

    node: Node
    sizes: dict[Placed, int]
    rows: dict[Hashable, Row] = field(default_factory=dict)
    biases: dict[Placed, Tensor | None] = field(default_factory=dict)
    bias_bytes: Tensor | None = None
    misses: int = 0
    has_hit: bool = False

    @property
    def is_given_up(self) -> bool:
        return self.misses >= _MOST_MISSES

    def capacity(self, steps: int) -> int:
        """Returns how many rows a request needs, or 0 if they cannot be foreseen."""
        if TIMESTEP not in self.node.inputs:
            return _PROMPTS
        return steps * min(len(self.node.inputs), _PROMPTS) if steps >= _FEWEST_STEPS else 0

    def row(self, x: Tensor, capacity: int) -> Row:
        key = _bytes_of(x), x.shape, x.stride(), x.storage_offset(), x.dtype, _autocast(x)
        row = self.rows.setdefault(key, {})
        if len(self.rows) > capacity:
            del self.rows[next(iter(self.rows))]
        return row

    def clear(self) -> None:
        self.rows.clear()
        self.biases.clear()
        self.bias_bytes = None

    def note_biases(self) -> None:
        raw = [
            b.detach().contiguous().view(torch.uint8) for b in self.biases.values() if b is not None
        ]
        self.bias_bytes = torch.cat(raw) if raw else None

    def clear_if_biases_changed(self) -> None:
        before = self.bias_bytes
        self.note_biases()
        if (now := self.bias_bytes) is not None and (before is None or not now.equal(before)):
            self.clear()


class Tables:
    """Those of the calls on samples of one size.

    Args:
        has_edits: As `Dataflow` has found.
        before: Those that they replace, which may have seen a longer prompt.
    """

    def __init__(
        self, uses: Mapping[Placed, set[Use]], has_edits: bool, before: "Tables | None"
    ) -> None:
        seen = {w: n for table in (before.all if before else ()) for w, n in table.sizes.items()}
        shared: dict[tuple[Node, int], dict[Placed, int]] = defaultdict(dict)
        for weight, (use, *others) in uses.items():
            if use.node and not others:
                shared[use.node, use.input_bytes][weight] = max(
                    use.result_bytes, seen.get(weight, 0)
                )
        least = sum(each.weight.nbytes for each in uses) // _MODEL_OVER_WEIGHTS
        self.all: list[Table] = [
            Table(node, sizes)
            for (node, size), sizes in shared.items()
            if sum(each.weight.nbytes for each in sizes) >= max(_WEIGHTS_OVER_INPUT * size, least)
        ]
        self._made_under: object = None
        self.has_edits, self.is_hooked = has_edits, False

    @property
    def are_outdated(self) -> bool:
        """Tells whether guesses that once held keep failing, as after a change to the model."""
        return any(table.has_hit and table.is_given_up for table in self.all)

    def clear(self) -> None:
        for table in self.all:
            table.clear()

    def worthwhile(self, steps: int, room: int) -> dict[Placed, tuple[Table, int]]:
        """Returns the weights that are better kept as results, with their table and its bytes."""
        rows = {table: table.capacity(steps) for table in self.all if not table.is_given_up}
        served = {}
        for table, count in rows.items():
            for parameter, size in table.sizes.items():
                most = min(parameter.weight.nbytes // _WEIGHT_OVER_TABLE, room)
                if 0 < count * size <= most:
                    served[parameter], room = (table, count * size), room - count * size
        return served

    def clear_if_settings_changed(self, device: torch.device) -> None:
        if (settings := kernel_settings(device.type)) != self._made_under:
            self.clear()
            self._made_under = settings


class Lookup:
    """Serves the linears of one call from its tables.

    Args:
        served: What `worthwhile` gave for these steps.
        inputs: The call's, by the names that nodes have for them.
        following: Makes the timesteps that are expected next.
        notices_edits: A tensor's version shows each one, so it need be read back only once.
    """

    def __init__(
        self,
        served: Mapping[Placed, tuple[Table, int]],
        steps: int,
        inputs: Mapping[str, Tensor],
        following: Callable[[], list[Tensor]] | None,
        notices_edits: bool,
    ) -> None:
        self._notices_edits = notices_edits
        self._tables = {parameter.weight: table for parameter, (table, _) in served.items()}
        self._served, self._steps, self._inputs, self._following = served, steps, inputs, following
        self._rows: dict[tuple[Table, Hashable], Row] = {}
        self._made_from: dict[Hashable, Hashable] = {}
        self._alive: list[Tensor] = []  # So that no other tensor gets a known address.
        self._ahead: dict[Table, list[tuple[Tensor, Row]]] = {}
        self._later_steps: list[dict[str, Tensor]] | None = None
        self._known: dict[object, Any] = {}
        self._missed: dict[Table, bool] = {}
        self._is_guessing = False

    def serves(self, parameter: Placed) -> bool:
        return parameter in self._served and parameter.weight.form is Form.HOST

    def linear(self, x: Tensor, parameter: Placed, bias: Tensor | None) -> Tensor | None:
        """Returns the result, or None if this weight has no table."""
        if not self.serves(parameter) or type(x) is not Tensor or self._is_guessing:
            return None
        if torch.is_grad_enabled() and any_requires_grad(x, bias):
            return None
        table = self._served[parameter][0]
        if table not in self._missed:
            table.clear_if_biases_changed()
        row = self._row(table, x)
        made_with = parameter.weight.version, parameter.requires_grad, id(bias), version_of(bias)
        is_miss = parameter not in row or row[parameter].made_with != made_with
        self._missed[table] = is_miss or self._missed.get(table, False)
        if is_miss:
            inputs, rows = zip((x, row), *self._expected(table), strict=True)
            table.biases[parameter] = bias
            for each, result in zip(rows, apply_each(parameter, inputs, bias), strict=True):
                each[parameter] = Result(made_with, bias, result)
        elif prefetcher := parameter.weight.link.prefetcher:
            prefetcher.skip(parameter.weight)
        return row[parameter].tensor.clone()

    def will_use(self, weight: Weight) -> bool | None:
        """Tells whether a weight's value will be needed. None until its table has been tried."""
        table = self._tables.get(weight)
        return True if table is None or not table.rows else self._missed.get(table)

    def note_pure(self, function: object, x: Tensor, out: Tensor) -> None:
        """Learns that `out` is that function of x.

        Every block activates the same embedding anew. Without this each would have to be read back.
        """
        if x.nbytes <= _SMALL_INPUT and (name := self._name(x)) and (result := self._name(out)):
            self._made_from[result] = function, name

    def finish(self) -> bool:
        """Counts the misses, and tells whether there were any."""
        for table, has_missed in self._missed.items():
            table.misses = table.misses + 1 if has_missed else 0
            table.has_hit |= not has_missed
            if has_missed:
                table.note_biases()
        return any(self._missed.values())

    def _name(self, x: Tensor) -> Hashable | None:
        """Returns what stands for a tensor's bytes until it is edited, if edits can be noticed."""
        if not self._notices_edits or type(x) is not Tensor:
            return None
        self._alive.append(x)
        name = x.data_ptr(), x.shape, x.stride(), x.dtype, version_of(x)
        return self._made_from.get(name, name)

    def _row(self, table: Table, x: Tensor) -> Row:
        name = self._name(x)
        key = table, (name, _autocast(x))
        if name is None or key not in self._rows:
            self._rows[key] = table.row(x, table.capacity(self._steps))
        return self._rows[key]

    def _expected(self, table: Table) -> list[tuple[Tensor, Row]]:
        """Returns the inputs that the table should get in the next steps, with their rows."""
        if table in self._ahead or self._following is None or TIMESTEP not in table.node.inputs:
            return self._ahead.get(table, [])
        if self._later_steps is None:
            self._later_steps = [{**self._inputs, TIMESTEP: t} for t in self._following()]
        self._ahead[table], self._is_guessing = [], True
        try:
            with suppress(RuntimeError, LookupError):  # The nodes may be of other shapes.
                for given in self._later_steps:
                    x = table.node.evaluate(given, self._known)
                    self._ahead[table].append((x, table.row(x, table.capacity(self._steps))))
        finally:
            self._is_guessing = False
        return self._ahead[table]


def _bytes_of(x: Tensor) -> bytes:
    return x.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _autocast(x: Tensor) -> object:
    return torch.is_autocast_enabled(x.device.type) and torch.get_autocast_dtype(x.device.type)
