"""Uploads streamed weights ahead of their use, in the order in which the last call used them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable

from torch import Tensor

from .link import Link, Upload
from .weight import Form, Weight

Order = list["weakref.ref[Weight]"]


class Prefetcher:
    """Serves one call and its backward. A weight that it did not expect is copied when needed.

    Args:
        order: The last such call's, which this one's now replaces.
        limit: The most bytes that wait on the device. One weight may be larger.
        stream: The one that computes.

    Attributes:
        will_use: Tells whether a weight in the order will be needed, or None if it cannot yet.
    """

    def __init__(self, order: Order, limit: int, stream: object) -> None:
        self._limit, self._stream = limit, stream
        self._expected, self._order = order.copy(), order
        self._used = self._seen = self._waiting_bytes = 0
        self._uploads: deque[tuple[int, Upload]] = deque()  # With their places in the order.
        self._lock = threading.Lock()
        self.will_use: Callable[[Weight], bool | None] = lambda weight: True
        order.clear()

    def fetch(self, weight: Weight) -> Tensor:
        """Returns a weight's value on the device."""
        link = weight.link
        if self._order and weight.held[0] is not Form.HOST:  # No upload ends here, so none begins.
            self._order.append(weakref.ref(weight))
            return weight.read(link.device)
        with self._lock:
            upload, is_ours = self._take(weakref.ref(weight)), link.stream() == self._stream
            if upload and upload.source is weight.held[1] and is_ours:
                whole: Tensor = link.codec.decode(upload.arrived())
            else:
                whole = weight.read(link.device)
            del upload  # The next one takes its memory.
            if is_ours:
                self._look_ahead(link)
        return whole

    def skip(self, weight: Weight) -> None:
        """Keeps a weight's place in the order, though this call has a result in its stead."""
        with self._lock:
            self._take(weakref.ref(weight))
            if weight.link.stream() == self._stream:
                self._look_ahead(weight.link)

    def _take(self, used: "weakref.ref[Weight]") -> Upload | None:
        """Goes on to this weight's place, and drops the uploads of any that were skipped."""
        self._order.append(used)
        try:
            self._used = self._expected.index(used, self._used) + 1
        except ValueError:
            return None
        place = upload = None
        while self._uploads and self._uploads[0][0] < self._used:
            place, upload = self._uploads.popleft()
            self._waiting_bytes -= upload.source.nbytes
        return upload if place == self._used - 1 else None

    def _look_ahead(self, link: Link) -> None:
        self._seen = max(self._seen, self._used)
        while self._seen < len(self._expected):
            weight = self._expected[self._seen]()
            source = weight.pinned if weight and weight.form is Form.HOST else None
            if weight and source and (is_needed := self.will_use(weight)) is not False:
                is_full = self._uploads and self._waiting_bytes + source.nbytes > self._limit
                if is_full or not is_needed:
                    return
                self._uploads.append((self._seen, link.upload(source, self._stream)))
                self._waiting_bytes += source.nbytes
            self._seen += 1
