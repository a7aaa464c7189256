"""All that the tool takes from torch's private names."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.modules import module as _every_module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

__all__ = ["TorchDispatchMode", "tree_map_only"]

STOCK_ATTENTION = torch._C._nn.scaled_dot_product_attention

# Dispatch keys whose kernels never compute on a CPU's or a CUDA GPU's plain tensors.
_IDLE_KEYS = ("Meta", "MPS", "XPU", "FuncTorch", "PythonTLS", "Nested", "Sparse", "Quantized")


def stall_gpu(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def overridden_kernels() -> list[str]:
    """The ATen kernels that Python has replaced, as "aten/NAME/DISPATCH_KEY".

    torch does so itself where it finds packages such as nvidia-cutlass-dsl.
    """
    ours = (name for name in tuple(torch.library._impls) if name.startswith("aten/"))
    return sorted(name for name in ours if not name.rpartition("/")[2].startswith(_IDLE_KEYS))


def global_module_hooks() -> list[dict[Any, Any]]:
    """The tables of the hooks that torch runs for every module."""
    tables = vars(_every_module).items()
    return [table for name, table in tables if name.startswith("_global_") and "hooks" in name]


def inductor_compiling_with(compiler: str) -> AbstractContextManager[object]:
    from torch._inductor import config

    patch: AbstractContextManager[object] = config.patch("cpp.cxx", (None, compiler))
    return patch


def keeping_saved_buffers() -> AbstractContextManager[object]:
    """So that a compiled backward can run many times on one graph."""
    from torch._functorch import config

    patch: AbstractContextManager[object] = config.patch(donated_buffer=False)
    return patch


def lift_recompile_limit() -> None:
    from torch._dynamo import config

    config.recompile_limit = config.accumulated_recompile_limit = 2**16
