"""Turns a model's large parameters into placed ones, and back."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..hosts import peft
from ..support.torch_private import PARAMETER_MARK, forward_hooks, state_dict_hooks
from .calls import note_activation
from .link import Link
from .tensor import Placed, become, for_state_dict, placed
from .weight import Weight, plainly

_SMALLEST_WEIGHT, _SMALLEST_OTHER = 2**12, 2**20  # Elements. Fused layers read small tables.
# These take a slower way, with other bytes, if a weight is of a subclass.
_FUSED_BY_TORCH = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.RNNBase)


def movable(model: nn.Module) -> list[tuple[nn.Module, Tensor]]:
    """Lists the parameters that may leave the device, each with a module that holds it."""
    staying = {id(each) for module in _staying(model) for each in module.parameters()}
    return [
        (module, each)
        for module in model.modules()
        for name, each in module.named_parameters(recurse=False)
        if isinstance(each, Placed) or (id(each) not in staying and _is_large(name, each))
    ]


def hand_over(model: nn.Module, link: Link) -> None:
    """Makes them placed, with no copy yet. Those of an earlier placement change hands."""
    for module, parameter in movable(model):
        if _on_host not in state_dict_hooks(module).values():
            module.register_state_dict_post_hook(_on_host)
        if isinstance(parameter, Placed):
            parameter.weight.link, parameter.weight.table_bytes = link, 0
        else:
            with plainly():
                value = parameter.detach()
            become(parameter, placed(Weight(link, value)))


def take_back(model: nn.Module, device: torch.device) -> None:
    """Makes them plain parameters on a device, one at a time."""
    for parameter in model.parameters():
        if isinstance(parameter, Placed):
            with plainly():
                become(parameter, nn.Parameter(parameter.weight.read(device), requires_grad=False))
    for module in model.modules():
        for hooks in (state_dict_hooks(module), forward_hooks(module)):
            for key in [key for key, hook in hooks.items() if hook in (_on_host, note_activation)]:
                del hooks[key]


def _is_large(name: str, parameter: Tensor) -> bool:
    if type(parameter) is not nn.Parameter or parameter.layout != torch.strided:
        return False
    least = _SMALLEST_WEIGHT if name == "weight" else _SMALLEST_OTHER
    is_dense = torch.empty_like(parameter, device="meta").stride() == parameter.stride()
    return parameter.dim() > 1 and parameter.numel() >= least and is_dense


def _staying(model: nn.Module) -> Iterator[nn.Module]:
    """Yields modules whose weights change often, or are read by torch's fused code."""
    for module in model.modules():
        if peft.is_adapted(module):
            yield from peft.adapters_in(module)
        if isinstance(module, _FUSED_BY_TORCH):
            yield module


def _on_host(module: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    for name, _ in module.named_parameters(recurse=False):
        entry = state.get(prefix + name)
        if isinstance(entry, Placed) and PARAMETER_MARK not in vars(entry):  # As with keep_vars.
            state[prefix + name] = for_state_dict(entry)
