"""A product as one op, for compiled graphs, whose compiler would change its roundings.

The op chooses its kernel when it runs. Its backward computes the product again, in torch's own ops.
"""

from typing import Any

import torch
from torch import Tensor

from ._call import refuse_derivative
from ._choice import launch
from ._ops import ops
from ._product import Lora, Product, in_torch, is_same_whole, loras_of, width_of
from ._torch import without_autocast

_FORWARD, _BACKWARD = ops.product.default, ops.product_backward.default
_ALL = 0, -1  # Of the columns.
_TENSORS = 14  # The op's first arguments.


def in_graph(product: Product, prefix: Tensor | None = None) -> Tensor:
    """Returns the product's result, or `torch.cat([prefix, result], -1)`. It leaves `out` alone.

    It takes at most one LoRA.
    """
    times = product.times
    # Columns of the same product come without tensors, so that it is computed once.
    other = None if times is None or is_same_whole(product, times) else times
    (*terms, scaling), (*other_terms, other_scaling) = _terms_of(product), _terms_of(other)
    last = product.gate, product.table, product.choice, product.residual, prefix
    columns = [*(product.columns or _ALL), *(_ALL if times is None else times.columns or _ALL)]
    options = columns, scaling, other_scaling, product.activation, product.round_once
    out: Tensor = _FORWARD(product.input, *terms, *other_terms, *last, *options)
    return out


def _terms_of(product: Product | None) -> tuple[Any, ...]:
    if product is None:
        return None, None, None, None, 1.0
    (lora,) = loras_of(product) or [(None, None, 1.0)]
    return product.weight, product.bias, *lora


def _read(x: Tensor, *arguments: Any) -> tuple[Product, Tensor | None]:
    gate, table, choice, residual, prefix, ranges, *scalings, activation, once = arguments[8:]
    sides = []
    for i, scaling in enumerate(scalings):
        weight, bias, down, up = arguments[4 * i : 4 * i + 4]
        lora = None if down is None else Lora(down, up, scaling)
        start, stop = ranges[2 * i : 2 * i + 2]
        sides.append(Product(x, weight, bias, lora, None if stop < 0 else (start, stop)))
    first, second = sides
    times: Product | None = second
    if arguments[4] is None:
        times = None if second.columns is None else first._replace(columns=second.columns)
    return Product(*first[:5], activation, times, gate, table, choice, residual, once), prefix


def _formula(*arguments: Any) -> Tensor:
    product, prefix = _read(*arguments)
    with without_autocast():
        (y,) = in_torch([product])
        if prefix is not None:
            return torch.cat([prefix, y], -1).contiguous()
    if product.columns is None:
        return y.contiguous()
    return y.clone(memory_format=torch.contiguous_format)


def _forward(*arguments: Any) -> Tensor:
    product, prefix = _read(*arguments)
    with torch.no_grad():
        if prefix is None:
            results = launch([product])
            return _formula(*arguments) if results is None else results[0]
        width = prefix.shape[-1]
        joined = prefix.new_empty((*prefix.shape[:-1], width + width_of(product)))
        if launch([product._replace(out=joined[..., width:])]) is None:
            return _formula(*arguments)
        joined[..., :width] = prefix
        return joined


def _backward(grad: Tensor, wanted: list[int], *arguments: Any) -> list[Tensor]:
    def of_wanted(*tensors: Tensor) -> Tensor:
        chosen = dict(zip(wanted, tensors, strict=True))
        return _formula(*(chosen.get(i, each) for i, each in enumerate(arguments)))

    with without_autocast():
        pullback = torch.func.vjp(of_wanted, *(arguments[i] for i in wanted))[1]
        return [each.clone(memory_format=torch.contiguous_format) for each in pullback(grad)]


def _empty_gradients(grad: Tensor, wanted: list[int], *arguments: Any) -> list[Tensor]:
    return [arguments[i].new_empty(arguments[i].shape) for i in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS])
    ctx.options = inputs[_TENSORS:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    wanted = [i for i in range(_TENSORS) if needs[i]]
    found = iter(_BACKWARD(grad, wanted, *ctx.saved_tensors, *ctx.options))
    return tuple(next(found) if i in wanted else None for i in range(len(needs)))


def register() -> None:
    torch.library.register_kernel(_FORWARD, None, _forward)
    torch.library.register_kernel(_BACKWARD, None, _backward)
    torch.library.register_fake(_FORWARD, _formula)
    torch.library.register_fake(_BACKWARD, _empty_gradients)
    torch.library.register_autograd(_FORWARD, _gradients, setup_context=_save)
    refuse_derivative(_BACKWARD)
