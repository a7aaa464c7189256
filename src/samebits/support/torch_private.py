"""All that the tool takes from torch's private names."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import module as _every_module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

__all__ = ["TorchDispatchMode", "tree_map_only"]

STOCK_ATTENTION = torch._C._nn.scaled_dot_product_attention
SDPA_BACKENDS = ("cudnn", "flash", "mem_efficient", "math")  # As torch.backends.cuda names them.

# What a module's __call__ runs, hooks and all: the second if `module.compile()` has set it.
CALL, COMPILED_CALL = "_call_impl", "_compiled_call_impl"

# By the name of a wrapper's class, its attribute that holds the wrapped module.
COMPILED_WRAPPER, SHARDING_WRAPPER = "OptimizedModule", "FullyShardedDataParallel"
WRAPPERS = {
    COMPILED_WRAPPER: "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    SHARDING_WRAPPER: "_fsdp_wrapped_module",
    "DistributedDataParallel": "module",
}

# Dispatch keys whose kernels never compute on a CPU's or a CUDA GPU's plain tensors.
_IDLE_KEYS = ("Meta", "MPS", "XPU", "FuncTorch", "PythonTLS", "Nested", "Sparse", "Quantized")
_GLOBAL_HOOKS = [name for name in vars(_every_module) if re.match("_global_.*hooks", name)]


def wrapped_by(module: object, wrappers: Mapping[str, str] = WRAPPERS) -> str | None:
    """If it is one of the wrappers, its attribute that holds the wrapped module."""
    kinds = (kind.__name__ for kind in type(module).__mro__)
    return next((wrappers[kind] for kind in kinds if kind in wrappers), None)


def stall_gpu(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@contextmanager
def unobserved() -> Iterator[None]:
    """No mode or subclass sees the ops inside it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it stands for other tensors, as a DTensor does, or one under vmap."""
    in_python = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    is_batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return in_python or is_batched or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def stands_for_plain(traced: torch.Tensor) -> bool:
    """Of a value in a captured graph. A subclass or torch.func wraps the stand-in."""
    return isinstance(traced, torch._subclasses.FakeTensor)


def declares_write(target: object) -> bool | None:
    """Whether one of `torch.ops` may write to an argument. None for any other function."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(declares_write(getattr(target, name)) for name in target.overloads())
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.is_mutable
    return True if isinstance(target, torch._ops.HigherOrderOperator) else None


def overridden_kernels() -> list[str]:
    """The ATen kernels that Python has replaced, as "aten/NAME/DISPATCH_KEY".

    torch does so itself where it finds packages such as nvidia-cutlass-dsl.
    """
    ours = (name for name in tuple(torch.library._impls) if name.startswith("aten/"))
    return sorted(name for name in ours if not name.rpartition("/")[2].startswith(_IDLE_KEYS))


def modules_of(model: torch.nn.Module) -> list[Any]:
    """Those of `model.modules()`, level by level, in a fraction of its time."""
    found: list[Any] = [model]
    seen = {None, model}
    for module in found:
        for child in module._modules.values():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def weight_of(module: torch.nn.Module) -> Any:
    """A module's own lookup is ten times slower."""
    weight = module._parameters.get("weight")
    return module.weight if weight is None else weight


def any_has_hooks(modules: Iterable[torch.nn.Module]) -> bool:
    """For its forward."""
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def global_module_hooks() -> list[dict[Any, Any]]:
    """The tables of the hooks that torch runs for every module."""
    return [getattr(_every_module, name) for name in _GLOBAL_HOOKS]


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


def as_compiling() -> AbstractContextManager[object]:
    """`torch.compiler.is_compiling()` holds in it. Older releases leave it false in a backend."""
    if torch.compiler.is_compiling():
        return nullcontext()
    return mock.patch.object(torch.compiler, "_is_compiling_flag", True)


def dynamo_signals() -> tuple[type[Exception], ...]:
    """What a backend raises to have Dynamo capture a graph again, or in parts."""
    from torch._dynamo import exc

    return exc.RestartAnalysis, exc.SkipFrame, *exc.exceptions_allowed_to_be_fallback


_capture = threading.local()


def capture_as_written(may_be_rewritten: bool) -> None:
    """For a backend. Dynamo splits sums such as `add_(x, alpha=a)` into steps that round otherwise.

    This raises to have the frame captured once more without that, and restores the setting when
    that graph arrives.
    """
    from torch._dynamo import config, exc

    if vars(_capture).pop("is_again", False):
        config.enable_dynamo_decompositions = True
    elif may_be_rewritten and getattr(config, "enable_dynamo_decompositions", False):
        config.enable_dynamo_decompositions, _capture.is_again = False, True
        # The first may leave a backend, and the second lets the capture take another course.
        bases = exc.TensorifyScalarRestartAnalysis, exc.UnspecializeRestartAnalysis
        raise type("CaptureAsWritten", bases, {})()


def has_saved_tensor_hooks() -> bool:
    top: Any = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return top is not None
