"""All that the ops take from torch's private names."""

from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

below_autograd = torch._C._AutoDispatchBelowAutograd
any_requires_grad = torch._C._any_requires_grad
in_functorch_transform = torch._C._are_functorch_transforms_active
is_jit_tracing = torch._C._is_tracing
without_autocast = torch._C._DisableAutocast
without_dispatch_modes = torch._C._DisableTorchDispatch
without_function_modes = torch._C.DisableTorchFunction
without_transforms = torch._C._DisableFuncTorch
forward_mode_level = partial(getattr, forward_ad, "_current_level")  # -1 outside it.
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

# Each returns a setting by which torch picks the kernel of a 16-bit product on CUDA.
BLAS_SETTINGS = (
    torch._C._get_cublas_allow_bf16_reduced_precision_reduction,
    torch._C._get_cublas_allow_fp16_reduced_precision_reduction,
    torch._C._get_cublas_allow_fp16_accumulation,
    torch._C._get_blas_preferred_backend,
    torch._C._get_sm_carveout_experimental,
    getattr(torch._C, "_cuda_tunableop_is_enabled", bool),  # A CPU build lacks it.
)

# From torch 2.12 on.
NORM_AUTOCASTS: bool = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def run_cpu_kernel(op: Any, *arguments: object) -> Any:
    """Runs the op's CPU kernel, whatever the device of the tensors."""
    return op.redispatch(CPU_KEYS, *arguments)


def first_default(op: Any) -> Any:
    """Returns the default of the first argument in the op's schema."""
    return op._schema.arguments[0].default_value


def is_stand_in(tensor: torch.Tensor) -> bool:
    """Whether Python computes the tensor's ops, as for a compiler's fake tensors."""
    return torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
