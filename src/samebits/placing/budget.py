"""Divides one device's memory among a pipeline's weights and the call that is running."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ..errors import SamebitsError
from .component import Component
from .link import Link
from .plan import arrange, give_way, held
from .sizes import format_size
from .weight import ON_DEVICE, Form, Weight, bytes_in

_REMEMBERED_CALLS = 4
_MOST_PREFETCHED = 2**28
_SPARE_SHARE = 32  # So much is left for the allocator's gaps and libraries' workspaces.


class Budget:
    """Gives the room to the components that run again and again, which are called leading.

    One that runs once, as a text encoder does, takes only what is free: streaming its weights costs
    no more than loading them would.

    Args:
        limit: None for whatever is free.
    """

    def __init__(self, link: Link, limit: int | None, components: Sequence[Component]) -> None:
        self.link, self._limit = link, limit
        self._components = [weakref.ref(each) for each in components]
        self._leading = [*map(weakref.ref, sorted(components, key=lambda c: not c.is_denoiser)[:1])]
        self._recent: deque[weakref.ref[Component]] = deque(maxlen=_REMEMBERED_CALLS)
        self._total = 0  # For weights, their scratch and activations, as of the latest call.
        self._planned: tuple[object, int] = None, 0

    @property
    def components(self) -> list[Component]:
        return [each for ref in self._components if (each := ref())]

    @property
    def weights(self) -> dict[Weight, None]:
        return _weights(self.components)

    @property
    def fixed_bytes(self) -> int:
        return sum({key: n for each in self.components for key, n in each.fixed.items()}.values())

    @property
    def negligible(self) -> int:
        """Returns an amount that is not worth moving weights for."""
        return self._total // _SPARE_SHARE

    def prefetch_limit(self, component: Component) -> int:
        return min(component.nbytes // 16, _MOST_PREFETCHED)

    def least(self, components: Sequence[Component], activations: int) -> int:
        """Returns the budget in which each of these runs with every weight on the host."""
        return self.fixed_bytes + max(map(self._scratch, components), default=0) + activations

    def refusal(self, least: int, what: str) -> SamebitsError | None:
        if self._limit is None or least <= self._limit:
            return None
        limit = format_size(self._limit, down=True)
        return SamebitsError(
            f"max_memory is {limit}, and {what} needs at least {format_size(least)}"
        )

    def fill(self, moved: Callable[[], None]) -> None:
        """Gives every weight its first form. Nothing is pinned until it is seen to stream."""
        self._measure()
        room = self._total - max(map(self._scratch, self.components), default=0)
        leading = _weights(filter(None, (ref() for ref in self._leading)))
        others = [each for each in self.weights if each not in leading]
        arrange(list(leading), others, room, pin=False, streams_soon=True, done=moved)
        arrange(others, [], room - held(leading), pin=False, done=moved)

    def begin(self, component: Component) -> None:
        """Notes a call, by which the component may come to lead."""
        ref, recent = weakref.ref(component), list(self._recent)
        self._recent.append(ref)
        if ref not in self._leading and (component.is_denoiser or recent[-3:] == [ref] * 3):
            # Denoisers that take turns within a step lead together.
            since = recent[::-1][: recent[::-1].index(ref)] if ref in recent else []
            partners = {each for each in since if (other := each()) and other.is_denoiser}
            self._leading = [ref, *partners]
            for each in self.components:
                if not self.leads(each):
                    each.serve(None)
        self._measure()

    def leads(self, component: Component) -> bool:
        return weakref.ref(component) in self._leading

    def room_for_tables(self, component: Component, activations: int) -> int:
        """Returns the most that they may take, which is none if the weights can all be plain."""
        running = self._running(component)
        room = self._room(running, activations)
        is_short = sum(weight.size(Form.PLAIN) for weight in _weights(running)) > room
        return room // len(running) if is_short else 0

    def prepare(self, component: Component, activations: int) -> None:
        """Moves weights either way for a call, unless they suit it about as they are."""
        running = self._running(component)
        room, (planned_for, planned_room) = self._room(running, activations), self._planned
        tables = sum(weight.table_bytes for weight in _weights(running))
        key = [*map(id, running)], self.leads(component), tables
        has_grown = room - planned_room > self.negligible
        if key != planned_for or has_grown or held(self.weights) > max(room, 0):
            self._rearrange(running, room)
            self._planned = key, room

    def make_room(self, component: Component, activations: int) -> bool:
        """Moves weights out during a call, and tells whether any left."""
        running = self._running(component)
        room, before = self._room(running, activations), held(self.weights)
        if before > max(room, 0):
            self._rearrange(running, room)
            self._planned = None, 0
        return held(self.weights) < before

    def _rearrange(self, running: list[Component], room: int) -> None:
        own = _weights(running)
        idle = sorted((each for each in self.components if each not in running), key=self.leads)
        others = [each for each in _weights(idle) if each not in own]
        if self.leads(running[0]):
            arrange(list(own), others, room, pin=True)
        else:
            arrange(list(own), [], room - held(others), pin=True)
            give_way(others, held(others) - room, pin=True)
            for each in idle if held(others) > room else ():
                each.serve(None)
        if any(weight.form is not Form.PLAIN for weight in (*own, *others)):
            self.link.release_cache()

    def _measure(self) -> None:
        results = sum(each.result_bytes for each in self.components)
        total = self.link.available() + bytes_in(self.weights, *ON_DEVICE) + results
        if self._limit is not None:
            total = min(total, self._limit - self.fixed_bytes)
        self._total = total - total // _SPARE_SHARE

    def _running(self, component: Component) -> list[Component]:
        if not self.leads(component):
            return [component]
        return [each for ref in self._leading if (each := ref())]

    def _room(self, running: Sequence[Component], activations: int) -> int:
        """Returns what is left for weights, also in the calls that may take turns with this."""
        recent = (need for each in running for need in each.recent_needs)
        return self._total - max(map(self._scratch, running)) - max([activations, *recent])

    def _scratch(self, component: Component) -> int:
        """Returns the room for one weight with its code, and for the codes that are prefetched."""
        return 2 * component.largest + self.prefetch_limit(component)


def _weights(components: Iterable[Component]) -> dict[Weight, None]:
    return dict.fromkeys(weight for each in components for weight in each.weights)
