"""Meta tensors get the shapes and the errors that real ones do, in every op."""

from pathlib import Path

import pytest
import torch

from samebits.spec import Draw
from samebits.verify.run import implementation_of

OPS = sorted(path.parent.name for path in Path(__file__).parents[2].glob("kernels/*/csrc"))
OPS.remove("attention")  # It hands both kinds to torch, whose errors are not ours to hold alike.
OPS.remove("linear")  # So does this, since it has the errors of F.linear.
OPS.remove("weight-codec")  # A code's size depends on the values, so it refuses a meta tensor.


def on_meta(value):
    if not isinstance(value, torch.Tensor):
        return value
    empty = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return empty.requires_grad_(value.requires_grad)


def outcome(function, arguments):
    try:
        results = function(**arguments)
    except ValueError as error:
        return str(error)
    return [
        (out.shape, out.dtype)
        for out in (results if isinstance(results, (tuple, list)) else [results])
    ]


def spoiled(arguments):
    """Each tensor with a column fewer, a row fewer, another rank, and another dtype."""
    changes = (
        lambda x: x[..., 1:],
        lambda x: x[1:],
        lambda x: x[None],
        lambda x: x.to(torch.int16),
    )
    tensors = {name: x for name, x in arguments.items() if isinstance(x, torch.Tensor) and x.dim()}
    return (arguments | {name: change(x)} for name, x in tensors.items() for change in changes)


@pytest.mark.parametrize("op", OPS)
def test_meta_tensors_fare_as_real_ones(registry, kernel, op):
    refused = 0
    for function in registry.op(op).spec.functions:
        call = implementation_of(kernel(op), function)
        draw = Draw(op, torch.device("cpu"), portable=True)
        sound = next(case for case in function.cases if case.probe).make(draw)
        bad = (each.make(draw) for each in function.refusals if each.error is ValueError)
        for arguments in (sound, *bad, *spoiled(sound)):
            try:
                expected = outcome(call, arguments)
            except IndexError:
                continue  # It depends on values, which a meta tensor lacks.
            found = outcome(call, {name: on_meta(value) for name, value in arguments.items()})
            assert found == expected, function.name
            refused += isinstance(expected, str)
    assert refused


def test_a_subclass_is_checked_too(kernel):
    x = torch.empty(2, 15, device="meta").as_subclass(type("Mine", (torch.Tensor,), {}))
    with pytest.raises(ValueError, match="x has 15 columns"):
        kernel("swiglu").swiglu(x)
