"""Runs a case's rows in other batches, and compares each row with what it was in the whole."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..spec import Case, Inputs
from .compare import compare, difference
from .subject import Results, Subject, replaced, tensors_of

# From the numbers of all rows to those of each batch to run.
ARRANGEMENTS: dict[str, Callable[[Tensor], list[Tensor]]] = {
    "rows alone": lambda rows: [rows[:1], rows[len(rows) // 2 :][:1], rows[-1:]],
    "sub-batches": lambda rows: [rows[:7], rows[len(rows) // 3 :]],
    "other positions": lambda rows: [rows.roll(5)],
    "reversed": lambda rows: [rows.flip(0)],
}


def rearranged_problems(
    subject: Subject, case: Case, inputs: Inputs, arrangements: list[str]
) -> Iterator[tuple[str, str | None]]:
    """Yields each batch-invariant tensor's name in each batch, and what is wrong, if anything."""
    names, axes = subject.claimed(case, "batch-invariant"), subject.function.batch_axes
    if not names:
        return
    if set(names) <= set(subject.function.outputs):
        inputs = Inputs(inputs.arguments, {})
    whole = subject.run(inputs)
    count = whole[names[0]].shape[axes[names[0]]]
    if count < 2:
        return

    def select(tensors: Results, rows: Tensor) -> Results:
        return {k: t.index_select(axes[k], rows) for k, t in tensors.items() if k in axes}

    for arrangement in arrangements:
        for rows in ARRANGEMENTS[arrangement](torch.arange(count, device=subject.device)):
            part = subject.run(replaced(inputs, select(tensors_of(inputs), rows)))
            for name in names:
                comparison = compare(part[name], whole[name].index_select(axes[name], rows))
                if comparison.equal:
                    yield name, None
                else:
                    batch = f"{arrangement}, {len(rows)} of {count} rows from row {int(rows[0])}"
                    yield name, f"{batch}: {difference(comparison)}"
