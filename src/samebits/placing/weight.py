"""One weight's bytes, in whichever form there is room for."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum

import torch
from torch import Tensor

from ..support.torch_private import unobserved
from .link import Coded, Link

_EXPECTED_SHARE = {torch.bfloat16: 0.68, torch.float16: 0.87}  # Until a weight has been coded.
_OWN_SEGMENT, _SEGMENT_STEP = 10 * 2**20, 2 * 2**20  # torch rounds a large allocation up.
_UNMAPPED, _ADDRESS_STEP = 2**62, 2**35
_versions, _addresses = itertools.count(), itertools.count()


class Form(IntEnum):
    """Where a weight lives. Each takes more of the device than the one before."""

    HOST = 0
    CODED = 1
    PLAIN = 2


ON_DEVICE = Form.CODED, Form.PLAIN


class Weight:
    """Holds a dense tensor's bytes. Each change is one assignment, so none can be half done.

    Attributes:
        layout: A meta tensor with its shape, strides and dtype.
        described: Those three.
        held: Its form, and the tensor or the code that has it in that form.
        pinned: Its code in pinned memory, which makes leaving the device free.
        version: No other weight has it, and an edit changes it.
        address: It stands for one that the weight does not have.
        table_bytes: What its results take of the device while it is on the host, if they are kept.
    """

    def __init__(self, link: Link, tensor: Tensor) -> None:
        with plainly():
            self.layout, self.nbytes = torch.empty_like(tensor, device="meta"), tensor.nbytes
            self.described = tensor.shape, self.layout.stride(), tensor.dtype
        self.link, self.version, self.table_bytes = link, next(_versions), 0
        self.address = _UNMAPPED + _ADDRESS_STEP * next(_addresses)
        self.held: tuple[Form, Tensor | Coded]
        self.held = Form.PLAIN if tensor.device == link.device else Form.HOST, tensor
        self.pinned: Coded | None = None
        self._coded_bytes = int(self.nbytes * _EXPECTED_SHARE.get(tensor.dtype, 1))
        self._on_host: weakref.ref[Tensor] | None = None

    @property
    def form(self) -> Form:
        return self.held[0]

    @property
    def host_bytes(self) -> int:
        form, value = self.held
        copy = value if form is Form.HOST else self.pinned
        return 0 if copy is None else copy.nbytes

    def size(self, form: Form | None = None) -> int:
        """Returns what it takes of the device in a form, by default in the one that it has."""
        size = (self.table_bytes, self._coded_bytes, self.nbytes)[
            self.form if form is None else form
        ]
        return size if size < _OWN_SEGMENT else -(-size // _SEGMENT_STEP) * _SEGMENT_STEP

    def read(self, device: torch.device) -> Tensor:
        """Returns its value there. Only a plain weight on that device is not a copy."""
        form, value = self.held
        if form is Form.HOST or device != self.link.device:
            value = value.to(device, non_blocking=device.type != "cpu")
        whole: Tensor = value if isinstance(value, Tensor) else self.link.codec.decode(value)
        return whole

    def read_on_host(self) -> Tensor:
        """Returns the same copy while anyone holds it, so that tied weights still look tied."""
        whole = self._on_host() if self._on_host else None
        if whole is None:
            with plainly():
                whole = self.read(torch.device("cpu"))
            self._on_host = weakref.ref(whole)
        return whole

    def write(self, whole: Tensor) -> None:
        """Takes a new value with its layout, in the form that it has."""
        form, value = self.held
        pin = value is self.pinned
        self.version, self.pinned, self._on_host = next(_versions), None, None
        if whole is not value:
            with plainly():
                self._hold(form, whole, pin=pin)
            self.link.has_holes |= form is not Form.HOST

    def is_in(self, form: Form, *, pin: bool) -> bool:
        now, value = self.held
        if form is not now or form is not Form.HOST:
            return form is now
        return value is self.pinned if pin else not isinstance(value, Tensor)

    def move(self, form: Form, *, pin: bool) -> None:
        """Gives it another form. With `pin`, one that goes to the host is ready to stream."""
        if self.is_in(form, pin=pin):
            return
        was_on_device = self.form is not Form.HOST
        self.link.wait()  # Its memory is about to be freed, and another stream may be reading it.
        with plainly():
            if form is Form.HOST and self.pinned is not None:
                self.held = form, self.pinned
            else:
                self._hold(form, self.held[1], pin=pin)
        self.link.has_holes |= was_on_device

    def _hold(self, form: Form, value: Tensor | Coded, *, pin: bool) -> None:
        link, is_plain = self.link, isinstance(value, Tensor)
        if form is Form.PLAIN:
            self.held = form, link.keep(value if is_plain else self.read(link.device))
            return
        coded: Coded = self._encode(value) if is_plain else value
        self._coded_bytes = coded.nbytes
        if form is Form.CODED:
            self.held = form, replace(coded, data=link.keep(coded.data))
        elif pin:
            pinned = replace(coded, data=link.pin(coded.data))
            self.held, self.pinned = (form, pinned), pinned
        else:
            self.held = form, coded.to("cpu")

    def _encode(self, whole: Tensor) -> Coded:
        try:
            return self.link.codec.encode(whole.to(self.link.device))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        return self.link.codec.encode(whole.cpu())  # Leaving a full device must take none of it.


def bytes_in(weights: Iterable[Weight], *forms: Form) -> int:
    return sum(value.nbytes for form, value in (each.held for each in weights) if form in forms)


def is_out_of_memory(error: BaseException) -> bool:
    """Tells by the message, since the class does not survive an op on the stable ABI."""
    return isinstance(error, RuntimeError) and "out of memory" in str(error)


@contextmanager
def plainly() -> Iterator[None]:
    """Makes ordinary tensors, whatever modes the caller has on."""
    with unobserved(), torch.inference_mode(False), torch.no_grad():
        yield
