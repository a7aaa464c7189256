"""Mends the places at which torch's tracing departs from eager. All have private names."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode, fake_impls
from torch.fx.passes._tensorify_python_scalars import SUPPORTED_OPS

from ._overrides import MISSING, replaced_item
from .allowed import aten

# Tracing replaces these with Python formulas that round otherwise.
_REPLACED = ("upsample_", "_upsample_", "dropout", "cudnn_batch_norm", "softshrink", "hardshrink")
_KEYS = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
_WITH_A_NUMBER = (
    aten.add.Tensor,
    aten.sub.Tensor,
    aten.rsub.Scalar,
    aten.mul.Tensor,
    aten.div.Tensor,
)


@contextmanager
def as_eager_runs() -> Iterator[None]:
    """Has AOTAutograd trace eager's kernels and strides. Enter it under torch.compile's lock."""
    with ExitStack() as stack:
        packets = [getattr(aten, name) for name in aten if name.startswith(_REPLACED)]
        for op in (getattr(packet, name) for packet in packets for name in packet.overloads()):
            stack.callback(op._dispatch_cache.clear)
            for key in op.py_kernels.keys() & _KEYS:
                stack.callback(op.py_kernels.__setitem__, key, op.py_kernels.pop(key))
                if op.name().endswith(".vec"):
                    op.py_kernels[key] = partial(_upsample, op.overloadpacket.default)
            op._dispatch_cache.clear()

        # A GPU multiplies by a number's reciprocal, which a float32 tensor would round otherwise.
        stack.enter_context(replaced_item(SUPPORTED_OPS, aten.div.Tensor, MISSING))

        rules = fake_impls.op_implementations_dict
        stack.callback(_forget_fake_results)
        for op in (aten.view.default, aten._unsafe_view.default):
            stack.callback(rules.__setitem__, op, rules[op])
            rules[op] = partial(_view_with_eagers_strides, rules[op])
        for op in set(_WITH_A_NUMBER) - rules.keys():
            stack.callback(rules.pop, op)
            rules[op] = _number_with_eagers_strides
        _forget_fake_results()
        yield


def _upsample(kernel: Any, x: Any, size: Any, *more: Any) -> Any:
    """Does what ATen's own wrapper does, but leaves the sizes of a dynamic graph free."""
    *corners, factors = more
    size = upsample_compute_output_size(x.shape, size, factors)
    return kernel(x, size, *corners, *(factors or [None] * len(size)))


def _view_with_eagers_strides(
    rule: Callable[..., Any], mode: Any, op: Any, x: Any, *shape: Any
) -> Any:
    """Gives an axis of size 1 eager's stride, which can make a convolution channels-last."""
    view = rule(mode, op, x, *shape)
    if not (x.dim() and _has_unit_axis(view)):
        return view
    strides = fake_impls._compute_stride(x.shape, x.stride(), view.shape)
    return view if strides is None else x.as_strided(view.shape, strides)


def _number_with_eagers_strides(mode: Any, op: Any, x: Any, y: Any, *_: Any, **__: Any) -> Any:
    """Does so for arithmetic with a number, which eager broadcasts as it would a tensor."""
    is_real = isinstance(x, torch.Tensor) and x.is_floating_point() and type(y) in (int, float)
    if not (is_real and _has_unit_axis(x)):
        return NotImplemented
    with mode:
        return x + x.new_empty([1] * x.dim())


def _has_unit_axis(x: Any) -> bool:
    return any(type(size) is int and size == 1 for size in x.shape)


def _forget_fake_results() -> None:
    FakeTensorMode.cache_clear()
    if (mode := detect_fake_mode()) and mode.shape_env:
        mode.shape_env.fake_tensor_cache.clear()


# With a CUDA build and no GPU, torch 2.10 crashes once the first thread that made fake tensors has
# ended. A check's thread does end, so the importing one goes first.
with FakeTensorMode():
    pass
