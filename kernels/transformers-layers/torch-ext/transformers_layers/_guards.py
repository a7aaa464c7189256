"""What rules out a fusion in one call. Each `why_not` returns the reason, or None."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as every_module
from torch.utils._device import DeviceContext

from ._torch import in_forward_mode, in_functorch_transform

_DTYPES = torch.bfloat16, torch.float16, torch.float32
_FEWEST_ROWS = 16  # With fewer, the host sets the pace, and norm-modulate runs torch's own ops.
_FUNCTIONS = torch.rsqrt, functional.silu  # Those that stock code looks up in each call.

# torch lists the kernels that Python has registered. Batch-invariant libraries replace `mean`.
_REPLACED: set[str] = torch.library._impls
_COVERED = {
    f"aten/{op}/{key}"
    for op in ("mean.dim", "pow.Tensor_Scalar", "rsqrt", "mul.Tensor", "add.Tensor", "silu", "gelu")
    for key in ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "")
}
_HOOKS = [
    (f"_{way}_{kind}", f"_global_{way}_{kind}")
    for way in ("forward", "backward")
    for kind in ("pre_hooks", "hooks")
]


def why_not_now(*tensors: Tensor) -> str | None:
    """Says what the tensors, or this thread's settings, have against any fusion."""
    for x in tensors:
        if (type(x) is not Tensor and type(x) is not nn.Parameter) or x.is_nested:
            return "a tensor is nested or of a subclass"
        if x.dtype not in _DTYPES:
            return f"a tensor is {x.dtype}"
        if not (x.is_cuda or x.is_cpu) or x.device != tensors[0].device:
            return "the tensors are not all on the CPU or on one CUDA GPU"
        if x.dim() == 0 or x.numel() == 0:
            return "a tensor is empty or a lone number"
    if torch.is_autocast_enabled("cuda" if tensors[0].is_cuda else "cpu"):
        return "autocast is on"
    if in_forward_mode() or in_functorch_transform() or torch._C._is_tracing():
        return "a transform or a trace is under way"
    if torch._C._len_torch_dispatch_stack() or _has_function_mode():
        return "a mode may change what torch computes"
    if not _REPLACED.isdisjoint(_COVERED) or (torch.rsqrt, functional.silu) != _FUNCTIONS:
        return "one of torch's kernels or functions has been replaced"
    return None


def why_not_rows(x: Tensor, other: Tensor, columns: int) -> str | None:
    """Says why an op on rows, whose width is a multiple of `columns`, should not take the two."""
    if x.numel() < _FEWEST_ROWS * x.shape[-1]:
        return f"a fusion gains nothing on fewer than {_FEWEST_ROWS} rows"
    if x.dtype != other.dtype:
        return f"it mixes {x.dtype} and {other.dtype}"
    if not (x.is_contiguous() and other.is_contiguous()):
        return "a tensor is not contiguous"
    return f"the width is no multiple of {columns}" if x.shape[-1] % columns else None


def why_not_skipping(module: nn.Module) -> str | None:
    """Says what else a call of the module would run, beside its class's forward."""
    if type(module).__call__ is not nn.Module.__call__ or "forward" in vars(module):
        return "its activation is wrapped"
    if module._compiled_call_impl is not None:
        return "its activation is compiled"
    own, shared = vars(module), vars(every_module)
    if any(own[name] or shared[everywhere] for name, everywhere in _HOOKS):
        return "its activation has hooks"
    return None


def _has_function_mode() -> bool:
    """Tells whether any is active but that of a default device."""
    count, at = torch._C._len_torch_function_stack(), torch._C._get_function_stack_at
    return count > 1 or (count == 1 and type(at(0)) is not DeviceContext)
