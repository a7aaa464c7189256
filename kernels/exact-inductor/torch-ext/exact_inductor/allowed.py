"""The allow-list: what Inductor may fuse, and with which arithmetic.

Eager widens an operation's operands to float32, computes, and rounds the result once. Each formula
here is that middle step. Whatever is not here runs eager's own kernel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

aten = torch.ops.aten

FLOATS = (torch.bfloat16, torch.float16, torch.float32)

# They compute nothing, and Inductor folds them into its indices.
VIEWS = (
    *(aten.alias.default, aten.detach.default, aten.expand.default, aten.permute.default),
    *(aten.reshape.default, aten.view.default, aten._unsafe_view.default, aten.t.default),
    *(aten.select.int, aten.slice.Tensor, aten.transpose.int, aten.unbind.int),
    *(aten.split.Tensor, aten.split_with_sizes.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default),
)


@dataclass(frozen=True)
class Arithmetic:
    """An operation of its first `operands` arguments.

    Attributes:
        formula: Takes ATen's float32 operations as attributes of its first argument.
        number: Whether a Python number may be the second operand, for a result of this dtype.
        on_cpu: The dtypes that it may have there.
    """

    operands: int
    formula: Callable[..., Any]
    number: Callable[[float, torch.dtype], bool] = lambda number, dtype: False
    on_cpu: tuple[torch.dtype, ...] = FLOATS


def _is_exact_in(number: float, dtype: torch.dtype) -> bool:
    """Tests an addend, which the CPU rounds to the tensor's dtype first, and CUDA does not."""
    info = torch.finfo(dtype)
    steps = math.frexp(number)[0] * 2 / info.eps
    return dtype == torch.float32 or (info.tiny <= abs(number) <= info.max and steps.is_integer())


def _is_power_of_two(number: float, dtype: torch.dtype) -> bool:
    """Tests a divisor. The CPU divides by it, and CUDA multiplies by its reciprocal."""
    return abs(math.frexp(number)[0]) == 0.5


def _one_plus_exp_of_minus(f: Any, x: Any) -> Any:
    return f.add(f.exp(f.mul(x, -1.0)), 1.0)


ARITHMETIC = {
    aten.add.Tensor: Arithmetic(2, lambda f, a, b: f.add(a, b), _is_exact_in),
    aten.sub.Tensor: Arithmetic(2, lambda f, a, b: f.sub(a, b), _is_exact_in),
    aten.rsub.Scalar: Arithmetic(2, lambda f, a, b: f.sub(b, a), _is_exact_in),
    aten.mul.Tensor: Arithmetic(2, lambda f, a, b: f.mul(a, b), lambda number, dtype: True),
    aten.div.Tensor: Arithmetic(2, lambda f, a, b: f.div(a, b), _is_power_of_two),
    aten.pow.Tensor_Scalar: Arithmetic(2, lambda f, x, two: f.mul(x, x), lambda n, dtype: n == 2),
    # Triton's own negation is 0 - x, which loses the sign of a zero.
    aten.neg.default: Arithmetic(1, lambda f, x: f.mul(x, -1.0)),
    aten._to_copy.default: Arithmetic(1, lambda f, x: x),
    aten.silu.default: Arithmetic(
        1, lambda f, x: f.div(x, _one_plus_exp_of_minus(f, x)), on_cpu=(torch.bfloat16,)
    ),
    aten.sigmoid.default: Arithmetic(
        1, lambda f, x: f.div(1.0, _one_plus_exp_of_minus(f, x)), on_cpu=(torch.bfloat16,)
    ),
}

# They only move elements, as Inductor's own lowerings do.
MOVES = (
    *(aten.cat.default, aten.clone.default, aten.constant_pad_nd.default, aten.copy.default),
    *(aten.select_scatter.default, aten.slice_scatter.default, aten.stack.default),
)

_ZERO = ("()", "(0,)", "(0.0,)")  # As text, which tells -0 from +0.

OPERATIONS = (*ARITHMETIC, *MOVES)


def against(node: Node) -> str | None:
    """Returns why a node of an ATen graph must run eager's kernel, or None if it may be fused."""
    if node.target in VIEWS:
        return None
    if node.target not in OPERATIONS:
        return "it is not on the list"
    out = node.meta["val"]
    values = [each.meta["val"] for each in node.all_input_nodes]
    tensors = [out, *(value for value in values if isinstance(value, Tensor))]
    if any(each.device != out.device for each in tensors) or not (out.is_cuda or out.is_cpu):
        return "its tensors are not all on the CPU, or on one CUDA GPU"
    rule = ARITHMETIC.get(node.target)
    for each in tensors:
        if each.dtype not in (rule.on_cpu if rule and out.is_cpu else FLOATS):
            return f"it is not on the list in {str(each.dtype).removeprefix('torch.')}"
    return _why_not_arithmetic(node, rule) if rule else _why_not_move(node, tensors)


def _why_not_arithmetic(node: Node, rule: Arithmetic) -> str | None:
    dtype = node.meta["val"].dtype
    if node.kwargs.get("alpha", 1) != 1 or node.args[rule.operands :] not in ((), (1,)):
        return "it has an alpha"
    for place, operand in enumerate(node.args[: rule.operands]):
        value: Any = operand.meta["val"] if isinstance(operand, Node) else operand
        if isinstance(value, Tensor):
            # A tensor with no axis does not widen the result, and devices narrow it differently.
            if rule.operands == 2 and torch.promote_types(value.dtype, dtype) != dtype:
                return "an operand is wider than its result"
        elif node.target is aten.add.Tensor and place == 1 and str(value) in ("0", "0.0"):
            continue
        elif not (place == 1 and _is_ordinary(value) and rule.number(value, dtype)):
            return "it is not on the list with this number"
    return None


def _is_ordinary(number: Any) -> bool:
    return type(number) in (int, float) and 2.0**-100 <= abs(number) <= 2.0**53


def _why_not_move(node: Node, tensors: list[Tensor]) -> str | None:
    if len({each.dtype for each in tensors}) > 1:
        return "its tensors have several dtypes"
    if any(type(size) is int and size == 0 for each in tensors for size in each.shape):
        return "a tensor is empty"
    if node.target is aten.constant_pad_nd.default and str(node.args[2:]) not in _ZERO:
        return "it does not pad with zeros"
    return None
