"""Another layout of inputs, indices or gradients changes bytes only as it does the reference's."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from ...spec import Case, Inputs
from ..compare import compare
from ..measure import require_as_good
from ..outcome import Skip, during, needing_memory
from ..subject import Results, Subject, changed, floating, tensors_of

Layout = Callable[[Tensor], Tensor]


def _placed(tensor: Tensor, strides: list[int], offset: int = 0) -> Tensor:
    """Copies a tensor to these strides. The gaps hold values that no result or index could hide."""
    span = offset + 1 + sum((n - 1) * step for n, step in zip(tensor.shape, strides, strict=True))
    gaps = tensor.new_full((span,), torch.nan if tensor.is_floating_point() else -1)
    return gaps.as_strided(tensor.shape, strides, offset).copy_(tensor)


def _strides(tensor: Tensor, step: int = 1, padding: int = 0) -> list[int]:
    strides = []
    for size in reversed(tensor.shape):
        strides.append(step)
        step = step * size + padding
    return strides[::-1]


def _transposed(tensor: Tensor) -> Tensor:
    axes = list(reversed(range(tensor.dim())))
    return tensor.permute(axes).contiguous().permute(axes)


_LAYOUTS: dict[str, list[Layout]] = {
    "transposed": [_transposed],
    "sliced": [
        lambda t: _placed(t, _strides(t, step=2)),
        lambda t: _placed(t, _strides(t, padding=16), offset=16),
    ],
    "unaligned": [
        lambda t: _placed(t, _strides(t), offset=1),
        lambda t: _placed(t, _strides(t, padding=1)),
    ],
    "expanded": [lambda t: t[:1].expand_as(t), lambda t: t[..., :1].expand_as(t)],
}


def _require_as_contiguous(subject: Subject, case: Case, inputs: Inputs) -> None:
    plain = changed(inputs, lambda tensor: tensor.clone(memory_format=torch.contiguous_format))
    expected = subject.run(plain)
    # torch's own bytes can depend on the layout, and a bitwise tensor must then follow them.
    if bitwise := [name for name in subject.claimed(case, "bitwise") if name in expected]:
        with suppress(RuntimeError):  # The reference takes no such layout.
            expected |= _changed_by_layout(subject, inputs, plain, bitwise)
    require_as_good(subject, case, plain, subject.run(inputs), expected)


def _changed_by_layout(
    subject: Subject, inputs: Inputs, plain: Inputs, names: list[str]
) -> Results:
    """Returns those of the reference's results that the layout changes."""
    if set(names) <= set(
        subject.function.outputs
    ):  # cuDNN's backward can fault on an odd gradient.
        inputs, plain = Inputs(inputs.arguments, {}), Inputs(plain.arguments, {})
    theirs, usual = (subject.run(each, subject.function.reference) for each in (inputs, plain))
    return {name: theirs[name] for name in names if not compare(theirs[name], usual[name]).equal}


def _laid_out(subject: Subject, layouts: list[Layout]) -> None:
    """Lays out one tensor at a time, since an odd one can send all down a general path."""

    def check(case: Case, inputs: Inputs) -> None:
        names = [name for name, t in tensors_of(inputs).items() if t.dim() and t.numel()]
        for layout in layouts:
            for chosen in (*([name] for name in names), names):
                with during(f"with {_label(inputs, chosen)} in that layout"):
                    _require_as_contiguous(subject, case, changed(inputs, layout, chosen))

    subject.on_each_probe(check)


def _label(inputs: Inputs, names: list[str]) -> str:
    if len(names) > 1:
        return "every tensor"
    return f"the gradient of {names[0]}" if names[0] in inputs.grads else names[0]


def _gradient_of_sum(subject: Subject) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        ones = changed(inputs, lambda grad: grad.new_ones(()).expand_as(grad), inputs.grads)
        _require_as_contiguous(subject, case, ones)

    if not subject.function.differentiable:
        raise Skip("the function has no gradient")
    subject.on_each_probe(check)


def far_strides(subject: Subject) -> None:
    """Checks rows so far apart that a 32-bit offset wraps. The gaps are never touched."""
    if subject.quick:
        raise Skip("a quick run takes no large allocation")

    def spread(tensor: Tensor) -> Tensor:
        stride = (2**31 // (len(tensor) // 2) // 16 + 1) * 16
        strides = (stride, *tensor.stride()[1:])
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

    case = subject.probes[0]
    inputs = subject.inputs(case)
    tensors = tensors_of(inputs)
    names = [name for name in floating(inputs) if tensors[name].dim() and len(tensors[name]) > 2]
    if not names:
        raise Skip(f"case {case.name} has no tensor of several rows")
    for name in names:
        with (
            needing_memory(),
            during(f"case {case.name}: with {_label(inputs, [name])} spread out"),
        ):
            _require_as_contiguous(subject, case, changed(inputs, spread, [name]))


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    **{name: partial(_laid_out, layouts=layouts) for name, layouts in _LAYOUTS.items()},
    "gradient of a sum": _gradient_of_sum,
}
