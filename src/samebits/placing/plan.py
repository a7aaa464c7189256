"""Gives each weight a form, by the cheapest means that fit."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .weight import Form, Weight, is_out_of_memory

T = TypeVar("T")
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread(items: Sequence[T]) -> list[T]:
    """Reorders them so that any first few lie evenly among all.

    Weights leave in this order, so each one that streams has the same compute to hide behind.
    """
    return [items[i] for i in sorted(range(len(items)), key=lambda i: i * _GOLDEN_RATIO % 1)]


def plan(weights: Sequence[Weight], room: int) -> dict[Weight, Form]:
    """Returns forms for weights that are in use. If they cannot fit, all are on the host."""
    forms = dict.fromkeys(weights, Form.PLAIN)
    excess = sum(weight.size(Form.PLAIN) for weight in forms) - room
    with_tables = [weight for weight in forms if weight.table_bytes]
    largest = sorted(weights, key=lambda each: -each.nbytes)  # They save most for their decoding.
    for form, candidates in ((Form.HOST, with_tables), (Form.CODED, largest), (Form.HOST, weights)):
        for weight in candidates:
            if excess <= 0:
                return forms
            if (
                form < forms[weight]
                and (gain := weight.size(forms[weight]) - weight.size(form)) > 0
            ):
                forms[weight], excess = form, excess - gain
    return forms


def arrange(
    weights: Sequence[Weight],
    idle: Sequence[Weight],
    room: int,
    *,
    pin: bool,
    streams_soon: bool = False,
    done: Callable[[], None] = lambda: None,
) -> None:
    """Gives weights the best forms that the room allows, for which idle ones leave it.

    It plans twice, since a code's size is known only once it is made. With `streams_soon`, those
    that stay on the host stay as they are, since a code would only be copied again to be pinned.
    """
    for is_first in (True, False):
        forms = plan(weights, room)
        planned = sum(weight.size(form) for weight, form in forms.items())
        give_way(idle, planned + held(idle) - room, pin=pin)
        free = room - held(idle) - held(weights)
        for weight in sorted(forms, key=lambda each: each.size(forms[each]) > each.size()):
            form, before = forms[weight], weight.size()
            can_grow = weight.size(form) - before <= max(free, 0) or form is Form.HOST
            form = form if can_grow else weight.form
            if not (streams_soon and form is weight.form is Form.HOST):
                _move(weight, form, pin=pin)
            free -= weight.size() - before
            if is_first:
                done()


def _move(weight: Weight, form: Form, *, pin: bool) -> None:
    """Sends it to the host instead, if the device turns out to be full."""
    try:
        return weight.move(form, pin=pin)
    except RuntimeError as error:
        if form is Form.HOST or not is_out_of_memory(error):
            raise
    weight.move(Form.HOST, pin=pin)


def give_way(idle: Sequence[Weight], excess: int, *, pin: bool) -> None:
    """Sends the first of these to the host, until so many bytes are free."""
    for weight in idle:
        if excess > 0 and weight.form is not Form.HOST:
            excess -= weight.size() - weight.size(Form.HOST)
            weight.move(Form.HOST, pin=pin)


def held(weights: Iterable[Weight]) -> int:
    return sum(weight.size() for weight in weights)
