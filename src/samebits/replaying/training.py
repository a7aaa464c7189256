"""Does a checkpoint's work for one block, as two calls that graphs can stand in for.

The first is the forward, of which only the inputs are kept. The second runs it again, and then its
backward. The checkpoint itself has saved nothing then, so it recomputes nothing.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..support.torch_private import (
    beneath_saved_tensor_hooks,
    has_saved_tensor_hooks,
    modules_of,
    parameters_in,
    with_parts,
)
from .layout import Structure, flatten, rebuilt
from .plain import plainly

Run = Callable[..., Any]  # Calls a function of the block and more arguments, by a graph or not.

_PASSING_ON = ("torch.nn.modules.module", f"{__name__.partition('.')[0]}.")


def is_alone_in_a_checkpoint() -> bool:
    """Tells whether torch's checkpoint has called the block itself, and nothing else saves.

    Any other code in there might save a tensor, and so have the block recomputed.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PASSING_ON):
        frame = frame.f_back
    if frame is None or frame.f_globals is not vars(sys.modules["torch.utils.checkpoint"]):
        return False
    if "checkpoint" not in frame.f_code.co_name or not has_saved_tensor_hooks():
        return False
    with beneath_saved_tensor_hooks():
        return not has_saved_tensor_hooks()


def trained_in(block: Any) -> list[Tensor]:
    """Lists the weights that need a gradient, each once."""
    weights = (x for module in modules_of(block) for x in parameters_in(module).values())
    return list({id(x): x for x in weights if x is not None and x.requires_grad}.values())


def checkpointed(
    run: Run, structure: Structure, tensors: Sequence[Tensor], weights: Sequence[Tensor], kind: str
) -> Any:
    """Returns the block's result for the arguments that `flatten` gave, on that kind of device."""
    casts = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
    step = _Step(run, structure, len(tensors), (kind, casts or None))
    with beneath_saved_tensor_hooks():
        outputs = _Checkpointed.apply(step, *tensors, *weights)
    return rebuilt(step.results, iter(outputs))


@dataclass
class _Step:
    run: Run
    arguments: Structure
    count: int  # Of the arguments' tensors.
    autocast: tuple[str, torch.dtype | None]
    results: Structure = field(init=False)


class _Checkpointed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.step, outputs = step, list[Tensor]()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[: step.count])
        arguments = rebuilt(step.arguments, iter(tensors))
        result, need_gradients = step.run(_forward, arguments)
        step.results = flatten(result, outputs)
        pairs = zip(outputs, need_gradients, strict=True)
        ctx.mark_non_differentiable(*(x for x, is_needed in pairs if not is_needed))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        step: _Step = ctx.step
        arguments = rebuilt(step.arguments, iter(ctx.saved_tensors))
        return None, *step.run(_backward, arguments, given, step.autocast)


def _forward(block: Any, arguments: Any) -> tuple[Any, tuple[bool, ...]]:
    """Runs under grad, since torch may pick other kernels without."""
    inputs, outputs = list[Tensor](), list[Tensor]()
    structure = flatten(arguments, inputs)
    with torch.enable_grad():
        results = flatten(plainly(block, *rebuilt(structure, map(_leaf, inputs))), outputs)
    return rebuilt(results, map(Tensor.detach, outputs)), tuple(x.requires_grad for x in outputs)


def _backward(
    block: Any, arguments: Any, given: Sequence[Tensor | None], autocast: Any
) -> list[Tensor | None]:
    """Returns the gradients of the arguments' tensors and of the trained weights.

    It differentiates by stand-ins, so the weights' own hooks and streams take no part.
    """
    is_differentiated, (kind, dtype) = torch.is_grad_enabled(), autocast
    inputs, outputs, weights = list[Tensor](), list[Tensor](), trained_in(block)
    structure = flatten(arguments, inputs)
    leaves = [x.view_as(x) if is_differentiated else _leaf(x) for x in (*inputs, *weights)]
    twin = _twin(block, dict(zip(map(id, weights), leaves[len(inputs) :], strict=True)))
    with torch.enable_grad(), torch.autocast(kind, dtype, dtype is not None, cache_enabled=False):
        flatten(plainly(twin, *rebuilt(structure, iter(leaves))), outputs)
    used = [pair for pair in zip(outputs, given, strict=True) if pair[1] is not None]
    if not used:
        return [None] * len(leaves)
    with torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.grad(
            [output for output, _ in used],
            [x for x in leaves if x.requires_grad],
            [gradient for _, gradient in used],
            create_graph=is_differentiated,
            allow_unused=True,
        )
    gradients = iter(found)
    return [next(gradients) if x.requires_grad else None for x in leaves]


def _leaf(x: Tensor) -> Tensor:
    return x.detach().requires_grad_(x.requires_grad)


def _twin(module: Any, stand_ins: dict[int, Tensor]) -> Any:
    """Copies a tree of modules, with other tensors for the weights that have these ids."""
    weights = {name: stand_ins.get(id(x), x) for name, x in parameters_in(module).items()}
    return with_parts(copy.copy(module), weights, lambda child: _twin(child, stand_ins))
