"""The op on the CPU, in torch's own ops."""

from typing import Any

from torch import Tensor

from ._kernels import Gradients, register_kernels
from ._vectors import gradient_of_values, vectors


def _forward(out: Tensor, residual: Tensor, y: Tensor, gate: Tensor, *others: Any) -> None:
    table, choice, round_once = others
    out.copy_(residual + vectors(gate.float() if round_once else gate, table, choice) * y)


def _backward(grad: Tensor, y: Tensor | None, gate: Tensor, *others: Any) -> Gradients:
    table, choice, _ = others
    of_y = grad * vectors(gate, table, choice)
    if y is None:
        return (of_y,)
    return of_y, gradient_of_values(grad * y, gate, choice), (grad * y).sum((0, 1))


def register() -> None:
    register_kernels("gate_residual", lambda x, *_: x.new_empty(x.shape), _forward, _backward)
