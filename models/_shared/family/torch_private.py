"""All that the layers take from torch's private names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

# From torch 2.12 on.
NORM_AUTOCASTS: bool = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)

# The kernels that Python has registered, as "NAMESPACE/OP.OVERLOAD/DISPATCH_KEY".
PYTHON_KERNELS: set[str] = torch.library._impls

COMPILED_CALL = "_compiled_call_impl"  # The attribute that `module.compile()` sets.

count_function_modes = torch._C._len_torch_function_stack
function_modes = torch.overrides._get_current_function_mode_stack
in_functorch_transform = torch._C._are_functorch_transforms_active


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
    )


def parameter(module: nn.Module, name: str) -> Any:
    """Or None. A module's own lookup is ten times slower, and that of a missing name far more."""
    found = module._parameters.get(name)
    return module.__dict__.get(name, module._buffers.get(name)) if found is None else found


def saved(node: Any, name: str) -> Tensor | None:
    """What a node of autograd's keeps of an argument, if that is a plain tensor as it was made."""
    kept = getattr(node, f"_raw_saved_{name}")
    tensor = kept.data if kept.unpack_hook is None else None
    return tensor if type(tensor) is Tensor and tensor._version == 0 else None


def replace_saved(node: Any, name: str, source: Tensor, make: Callable[[Tensor], Any]) -> None:
    """The node keeps `source` instead, and its backward calls `make` with that."""
    getattr(node, f"_raw_saved_{name}").register_hooks(lambda _: source, make)


def gelu_of(node: Any) -> Callable[[Tensor], Any]:
    """The kind of GELU that this node differentiates."""
    return partial(torch.ops.aten.gelu, approximate=node._saved_approximate)
