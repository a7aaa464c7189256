"""The tensor that a placed parameter becomes. It has a shape and no memory of its own.

Each op gets the weight's value just before it runs, so any code may use the parameter, and autograd
saves it without keeping that value. A view of one is another of these, and edits reach the weight.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ..errors import SamebitsError
from ..support.torch_private import (
    PARAMETER_MARK,
    STOCK_LINEAR,
    any_requires_grad,
    exchange,
    in_backward,
    in_functorch_transform,
    in_parts,
    named_arguments,
    tree_leaves,
    tree_map_only,
    unobserved,
    without_subclasses,
    wrapper_like,
    written_arguments,
)
from .saving import saved_by_name
from .weight import Weight, plainly

MOVED = "place has charge of where this model's weights are; call samebits.unplace first"


class Running(Protocol):
    """The call of a placed model that a thread is in."""

    def linear(self, x: Tensor, parameter: "Placed", bias: Tensor | None) -> Tensor: ...

    def lends(self, x: Tensor, parameter: "Placed") -> bool:
        """Tells whether other code may make this product, since no result of it would be kept."""


RUNNING: ContextVar[Running | None] = ContextVar("samebits_placed_call", default=None)


class Placed(Tensor):
    """A view of a `Weight`.

    Attributes:
        weight: Its bytes.
        copies: Only in a state dict: the copy on the host whose address it has given out.
    """

    weight: Weight
    copies: list[Tensor] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Placed":
        raise SamebitsError(MOVED)  # accelerate's offloading makes a parameter of the same class.

    def value(self) -> Tensor:
        """Returns it as a plain tensor, which requires a gradient if this does.

        That flag decides how torch's matmul treats an input that is not contiguous.
        """
        with without_subclasses():
            if not torch.is_inference_mode_enabled():
                return self._value()
            with torch.inference_mode(False):
                return self._value()

    def value_for(self, x: Tensor) -> Tensor | None:
        """Returns its value for a kernel that takes the place of torch's linear on x.

        Model packages call this by its name. None tells them to make torch's own call, whose result
        may come from a table, and for whose backward autograd does not keep the value.
        """
        running = RUNNING.get()
        if (torch.is_grad_enabled() and any_requires_grad(x, self)) or _is_cast(self):
            return None
        return self.value() if running is None or running.lends(x, self) else None

    def _value(self) -> Tensor:
        value, needs_grad = _view(self, _whole(self)), self.requires_grad
        return value.detach().requires_grad_() if needs_grad else value

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with without_subclasses():
            is_linear = func is STOCK_LINEAR and len(args) == 3 and isinstance(args[1], Placed)
            is_recorded = is_linear and torch.is_grad_enabled() and any_requires_grad(*args)
            if not is_linear or (is_recorded and not _is_saved_as_it_is(*args)):
                return func(*args, **kwargs or {})
        running = RUNNING.get()  # This way has a fraction of the cost of torch's parts of it.
        return running.linear(*args) if running else linear(*args)

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with without_subclasses():
            if composite := in_parts(op):
                return composite(*args, **kwargs)
            if op.is_view:
                return _views(op, args[0], args[1:], kwargs)
            return _compute(op, args, kwargs)

    @property
    def data(self) -> Tensor:
        with without_subclasses():
            return super().data

    @data.setter
    def data(self, value: Tensor) -> None:
        """Takes another weight, so that views of the old one keep their bytes."""
        if value.device != self.device:
            raise SamebitsError(MOVED)
        old = self.weight
        if isinstance(value, Placed) and _is_whole(value):
            weight = value.weight
        else:
            plain = value_of(value)
            with plainly():
                weight = Weight(old.link, old.link.keep(plain.detach()))
            weight.move(old.form, pin=True)
        if weight.described == _layout(self):
            self.weight = weight
        else:
            become(self, placed(weight))

    def data_ptr(self) -> int:
        """Returns an address that tells weights apart, as for finding ties, and maps no memory."""
        if self.copies is not None:
            return self._in_memory().data_ptr()
        return self.weight.address + int(self.storage_offset()) * self.element_size()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._in_memory().untyped_storage()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.value().clone().numpy(force=force)
        array.flags.writeable = False  # An edit would not reach the weight.
        return array

    def tolist(self) -> Any:
        return self.value().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._copy(self.value()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._copy(self.value().detach().clone())

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = self.value() if self.copies is None else self._in_memory()
        return self._copy(plain).__reduce_ex__(protocol)

    def _copy(self, plain: Tensor) -> Tensor:
        if isinstance(self, nn.Parameter):
            return nn.Parameter(plain, self.requires_grad)
        return plain.detach().requires_grad_(self.requires_grad)

    def _in_memory(self) -> Tensor:
        """Returns a view of a copy that this keeps alive, as a library that saves it needs."""
        if self.copies is None:
            raise SamebitsError(
                "a placed weight has no storage; clone it, or call samebits.unplace"
            )
        self.copies[:] = [self.weight.read_on_host()]
        return _view(self, self.copies[0])


def linear(x: Tensor, parameter: Placed, bias: Tensor | None) -> Tensor:
    """Makes torch's own call, where the weight needs no gradient."""
    if not (torch.is_grad_enabled() and any_requires_grad(x, bias)):
        return apply_each(parameter, [x], bias)[0]
    value, weight = parameter.value(), parameter.weight
    with saved_by_name(weight, value, partial(_fetch, weight)):
        return STOCK_LINEAR(x, value, bias)


def _is_saved_as_it_is(x: Tensor, parameter: Placed, bias: Tensor | None) -> bool:
    """Tells whether autograd would save only a view of the weight, in a way that hooks can see."""
    is_frozen = not parameter.requires_grad and _is_whole(parameter)
    is_usual = type(x) is Tensor and not in_functorch_transform()
    return is_frozen and is_usual and not _is_cast(parameter)


def _is_cast(parameter: Placed) -> bool:
    device = parameter.weight.link.device.type
    dtype = parameter.weight.layout.dtype
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) != dtype


def apply_each(parameter: Placed, inputs: Sequence[Tensor], bias: Tensor | None) -> list[Tensor]:
    """Makes one such call for each input, while the weight is there."""
    value = parameter.value()
    results = [STOCK_LINEAR(x, value, bias) for x in inputs]
    if value.requires_grad and value.dtype != results[0].dtype:
        torch.clear_autocast_cache()  # It would keep a cast of every value that it has seen.
    return results


def value_of(tensor: Tensor) -> Tensor:
    return tensor.value() if isinstance(tensor, Placed) else tensor


def placed(weight: Weight) -> Placed:
    return _make(weight, weight.layout, weight.link.device)


def for_state_dict(tensor: Placed) -> Placed:
    """Returns a view that is on the host, and costs nothing until it is read."""
    entry = _make(tensor.weight, tensor, torch.device("cpu"))
    entry.copies = []
    return entry


def become(parameter: Tensor, other: Tensor) -> None:
    """Turns a parameter into another tensor. Its modules and optimizers hold it still."""
    grad, other = parameter.grad, other.requires_grad_(parameter.requires_grad)
    if grad is not None and grad.shape == other.shape:
        other.grad = grad.to(other.device, other.dtype)
    if isinstance(other, Placed):
        vars(parameter).update({"weight": other.weight, PARAMETER_MARK: True})
        exchange(parameter, other)
    else:
        exchange(parameter, other)
        for name in ("weight", PARAMETER_MARK):
            vars(parameter).pop(name, None)


def _make(weight: Weight, like: Tensor, device: torch.device) -> Placed:
    with torch.inference_mode(False):  # torch gives a view its base's version counter.
        tensor: Placed = wrapper_like(Placed, like, device)
    tensor.weight = weight
    return tensor


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def _is_whole(tensor: Placed) -> bool:
    return _layout(tensor) == tensor.weight.described


def _whole(tensor: Placed) -> Tensor:
    return _fetch(tensor.weight) if tensor.copies is None else tensor.weight.read(tensor.device)


def _fetch(weight: Weight) -> Tensor:
    prefetcher = weight.link.prefetcher if RUNNING.get() or in_backward() else None
    whole: Tensor = prefetcher.fetch(weight) if prefetcher else weight.read(weight.link.device)
    return whole


def _view(tensor: Placed, whole: Tensor) -> Tensor:
    """Takes from a weight's value the part that a tensor stands for."""
    if _is_whole(tensor):
        return whole
    if tensor.dtype != whole.dtype:
        whole = whole.as_strided((whole.numel(),), (1,)).view(tensor.dtype)
    offset = whole.storage_offset() + tensor.storage_offset()
    return whole.as_strided(tensor.shape, tensor.stride(), offset)


_written_arguments: Callable[[Any], list[str]] = cache(written_arguments)


def _views(op: Any, base: Placed, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def view(like: Tensor) -> Placed:
        tensor = _make(base.weight, like, base.device)
        tensor.copies = base.copies
        return tensor

    with unobserved():
        shapes = op(_view(base, base.weight.layout), *args, **kwargs)
    return tree_map_only(Tensor, view, shapes)


def _compute(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs an op on values, and gives each weight that it has written to its new one."""
    wholes: dict[tuple[Weight, torch.device], Tensor] = {}
    names = _written_arguments(op)
    written = tree_leaves([named_arguments(op, args, kwargs)[name] for name in names])
    written = [each for each in written if isinstance(each, Placed)]
    if written and torch.Tag.inplace_view in op.tags:
        raise SamebitsError(f"{op.name()} would reshape a placed weight; assign to its .data")

    def value(tensor: Placed) -> Tensor:
        key = tensor.weight, tensor.device
        if key not in wholes:
            wholes[key] = _whole(tensor)
        return _view(tensor, wholes[key])

    plain_args, plain_kwargs = tree_map_only(Placed, value, (args, kwargs))
    out = op(*plain_args, **plain_kwargs)
    for weight, device in {(each.weight, each.device) for each in written}:
        weight.write(wholes[weight, device])
    return written[0] if written and isinstance(out, Tensor) else out
