"""For the spec of a fused op on rows: eager's bytes forward, and gradients within a bound."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..bench import Workload
from ..spec import (
    Arguments,
    Bound,
    Case,
    Claim,
    Draw,
    Exact,
    Function,
    Implementation,
    Inputs,
    Refusal,
)

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
IN_FLOAT, IN_STEPS = "a half type with round_once", "a rounding to the dtype at each step"
WIDEST = 8192  # The widest row that the norms promise. Their specs check it, and one more.
Sizes = Callable[..., Mapping[str, Tensor]]


def named(**values: object) -> Any:
    """Returns an object with these attributes. torch.compile cannot trace a SimpleNamespace."""
    found = _Named()
    for name, value in values.items():
        setattr(found, name, value)
    return found


class _Named:
    pass


def bounded_gradients(
    names: Sequence[str], formula: Implementation, sizes: Sizes, *, round_once: bool = False
) -> list[Claim]:
    """Claims that the gradients of `names` are within a bound of float64's.

    `formula` is the op with no rounding. With `round_once`, cases have the trait `rounding`.
    `sizes` gets each output's absolute gradient and then the arguments, all in float64. It returns
    for each argument the sum of the sizes of its gradient's terms.
    """

    def exact(inputs: Inputs) -> dict[str, Exact]:
        wide = inputs.in_float64()
        grad, *others = (each.abs() for each in wide.grads.values())
        values, terms = wide.gradients(formula, names), sizes(grad, *others, **wide.arguments)
        steps = 64 + grad.shape[0] * grad.shape[1] / 4
        return {
            f"{name}.grad": Exact.of_float32_work(
                values[f"{name}.grad"],
                terms[name],
                64 if _is_per_row(values[f"{name}.grad"]) else steps,
                inputs.arguments[name].dtype,
            )
            for name in names
        }

    text = (
        "against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row's gradient"
        " and 64 + B * S / 4 for a sum over rows"
    )
    most = dict.fromkeys((BF16, FP16, FP32), 1.01)
    as_eager = Bound(
        f"{text}; an RMS error at most 1.01 times eager's", exact, times_reference=most
    )
    tensors = [f"{name}.grad" for name in names]
    claims = [Claim("bounded", tensors, bound=as_eager, unless=[IN_FLOAT] * round_once)]
    return (
        claims
        + [Claim("bounded", tensors, bound=Bound(text, exact), unless=[IN_STEPS])] * round_once
    )


def rounding(dtype: torch.dtype, round_once: bool) -> str:
    """Returns a case's trait. Where eager works in float32 too, either may be the closer."""
    return IN_FLOAT if round_once and dtype != FP32 else IN_STEPS


def per_vector(terms: Tensor, vectors: Tensor, choice: Tensor | None) -> Tensor:
    """Sums the terms of the rows that take each of the vectors."""
    if choice is None:
        return terms.sum_to_size(vectors.shape)
    return torch.stack([terms.where(choice[..., None] == side, 0).sum(1) for side in (0, 1)], 1)


def per_row(vectors: Tensor, table: Tensor | None, choice: Tensor | None) -> Tensor:
    """Returns the vector of each row, as the models' own code makes it."""
    summed = vectors if table is None else table + vectors
    return summed if choice is None else summed[:, 1:].where(choice[..., None], summed[:, :1])


def table_indices(draw: Draw, positions: int, rows: int, long_runs: bool) -> Tensor:
    """Draws a table's row for each position: uniformly, or in runs of 2%, 8% and 90%."""
    if not long_runs:
        return draw.integers(rows, positions)
    position = torch.arange(positions, device=draw.device)
    return (position < positions // 10).long() * (rows - 1) - (position < positions // 50).long()


def per_table_row(terms: Tensor, indices: Tensor, rows: int) -> Tensor:
    """Sums the sizes of the terms of the positions that read each row of a table."""
    return terms.new_zeros(rows, terms.shape[-1]).index_add_(0, indices, terms.abs().sum(0))


def torch_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Runs torch's norm, or in float64 its formula, where CUDA makes NaN of a row with inf."""
    if x.dtype == torch.float64:
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def refusals_of(case: Case) -> Callable[..., Refusal]:
    """Returns a maker of refusals, whose keywords are new values or edits of the case's."""

    def refusal(name: str, mentions: str, **edits: Any) -> Refusal:
        def make(draw: Draw) -> Arguments:
            given = case.make(draw)
            return given | {k: v(given[k]) if callable(v) else v for k, v in edits.items()}

        return Refusal(name, make, ValueError, mentions)

    return refusal


def both_ways(
    function: Function, name: str, tensors: tuple[float, float], **marks: Any
) -> list[Workload]:
    """Returns a forward and a backward that move `tensors` times the first argument's bytes."""
    case = function.case(name)
    first = next(iter(case.make(_Shapes()).values()))
    return [
        Workload(
            function=function.name,
            case=replace(case, name=f"{way}, {name}"),
            eager=function.reference,
            bytes_moved=int(count * first.numel() * first.element_size()),
            ceiling="copy",
            gradients=function.differentiable if way == "backward" else [],
            **marks,
        )
        for way, count in zip(("forward", "backward"), tensors, strict=True)
    ]


class _Shapes(Draw):
    """Draws on the meta device, which takes no memory."""

    def __init__(self) -> None:
        super().__init__("", torch.device("cpu"), portable=True)
        self.device = torch.device("meta")

    def normal(self, *shape: int, dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _integers(self, high: int, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.int64, device=self.device)


def _is_per_row(gradient: Tensor) -> bool:
    """Whether it has a vector for each row. A sample has at most two that its rows share."""
    return gradient.dim() == 3 and gradient.shape[1] > 2
