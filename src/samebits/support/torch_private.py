"""All that the tool takes from torch's private names."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn.modules import module as _every_module
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["TorchDispatchMode", "suggest_memory_format", "tree_leaves", "tree_map_only"]

STOCK_ATTENTION = torch._C._nn.scaled_dot_product_attention
STOCK_LINEAR = torch._C._nn.linear
PARAMETER_MARK = "_is_param"  # With this attribute, a tensor of any subclass is an nn.Parameter.

any_requires_grad = torch._C._any_requires_grad
in_functorch_transform = torch._C._are_functorch_transforms_active
without_subclasses = torch._C.DisableTorchFunctionSubclass

# What a module's __call__ runs, hooks and all: the second if `module.compile()` has set it.
CALL, COMPILED_CALL = "_call_impl", "_compiled_call_impl"
CONVERT = "_apply"  # What its `to`, `cuda` and `half` run.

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
    """Returns the attribute that holds the wrapped module, if this is one of the wrappers."""
    kinds = (kind.__name__ for kind in type(module).__mro__)
    return next((wrappers[kind] for kind in kinds if kind in wrappers), None)


def stall_gpu(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides the ops inside it from every mode and subclass."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Tells whether it stands for other tensors, as a DTensor does, or one under vmap."""
    in_python = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    is_batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return in_python or is_batched or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def stands_for_plain(traced: torch.Tensor) -> bool:
    """Tells whether a captured graph's value is a plain tensor, which nothing wraps."""
    return isinstance(traced, torch._subclasses.FakeTensor)


def declares_write(target: object) -> bool | None:
    """Tells whether one of `torch.ops` may write to an argument. None for any other function."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(declares_write(getattr(target, name)) for name in target.overloads())
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.is_mutable
    return True if isinstance(target, torch._ops.HigherOrderOperator) else None


def overridden_kernels() -> list[str]:
    """Returns the ATen kernels that Python has replaced, as "aten/NAME/DISPATCH_KEY".

    torch does so itself where it finds packages such as nvidia-cutlass-dsl.
    """
    ours = (name for name in tuple(torch.library._impls) if name.startswith("aten/"))
    return sorted(name for name in ours if not name.rpartition("/")[2].startswith(_IDLE_KEYS))


def modules_of(model: torch.nn.Module) -> list[Any]:
    """Returns those of `model.modules()`, level by level, in a fraction of its time."""
    found: list[Any] = [model]
    seen = {None, model}
    for module in found:
        for child in module._modules.values():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def weight_of(module: torch.nn.Module) -> Any:
    """Returns `module.weight`, ten times sooner than the module's own lookup."""
    weight = module._parameters.get("weight")
    return module.weight if weight is None else weight


def any_has_hooks(modules: Iterable[torch.nn.Module]) -> bool:
    """Tells whether any has a hook before or after its forward."""
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def hooks_of(module: torch.nn.Module) -> list[Callable[..., Any]]:
    """Lists those around its forward and its backward."""
    around_forward = *module._forward_pre_hooks.values(), *module._forward_hooks.values()
    return [*around_forward, *module._backward_pre_hooks.values(), *module._backward_hooks.values()]


HOOK_ATTRIBUTES = frozenset(name for name in vars(torch.nn.Module()) if "hook" in name)


def parameters_in(module: torch.nn.Module) -> Mapping[str, Any]:
    return module._parameters


def with_parts(module: Any, weights: dict[str, Any], convert: Callable[[Any], Any]) -> Any:
    """Gives a module's shallow copy these parameters, and converts its children."""
    children = {n: each if each is None else convert(each) for n, each in module._modules.items()}
    vars(module).update(_parameters=weights, _modules=children)
    return module


def is_observed() -> bool:
    """Tells whether anything would see, trace or transform this thread's modules or operations."""
    return bool(
        count_dispatch_modes()
        or (torch._C._len_torch_function_stack() and has_function_mode())
        or any(global_module_hooks())
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or torch.is_anomaly_enabled()
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()
    )


count_python_kernels = torch.library._impls.__len__


@contextmanager
def without_autocast_cache() -> Iterator[None]:
    before = torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


def global_module_hooks() -> list[dict[Any, Any]]:
    """Returns the tables of the hooks that torch runs for every module."""
    return [getattr(_every_module, name) for name in _GLOBAL_HOOKS]


def inductor_compiling_with(compiler: str) -> AbstractContextManager[object]:
    from torch._inductor import config

    patch: AbstractContextManager[object] = config.patch("cpp.cxx", (None, compiler))
    return patch


def keeping_saved_buffers() -> AbstractContextManager[object]:
    """Lets a compiled backward run many times on one graph."""
    from torch._functorch import config

    patch: AbstractContextManager[object] = config.patch(donated_buffer=False)
    return patch


def lift_recompile_limit() -> None:
    from torch._dynamo import config

    config.recompile_limit = config.accumulated_recompile_limit = 2**16


def has_saved_tensor_hooks() -> bool:
    top: Any = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return top is not None


@contextmanager
def beneath_saved_tensor_hooks() -> Iterator[None]:
    """Takes this thread's innermost pair of them away."""
    top: Any = torch._C._autograd._top_saved_tensors_default_hooks(False)
    torch._C._autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        torch._C._autograd._push_saved_tensors_default_hooks(*top)


count_dispatch_modes = torch._C._len_torch_dispatch_stack


def has_function_mode() -> bool:
    """Tells whether any is active but that of a default device. A compiler can trace this."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode) is not DeviceContext for mode in modes)


def has_mode_for_every_op() -> bool:
    """Tells whether one of this thread's dispatch modes expects to see inside a compiled graph."""
    return not all(mode.ignore_compile_internals() for mode in _get_current_dispatch_mode_stack())


@contextmanager
def mode_of_this_thread(mode: TorchDispatchMode) -> Iterator[None]:
    """Enters a dispatch mode. `with mode` would also set flags that all threads' compilers read."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def composite_kernel(op: Any) -> Callable[..., Any] | None:
    """Returns the kernel of an op that is only made of other ops. Inference mode keeps it whole."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return partial(op._op_dk, key) if is_composite else None


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all the arguments of a call of one of `torch.ops`, with its defaults."""
    defaults = {each.name: each.default_value for each in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def written_arguments(op: Any) -> list[str]:
    """Returns the names of the arguments that one of `torch.ops` writes to."""
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def wrapper_like(kind: type[torch.Tensor], like: torch.Tensor, device: torch.device) -> Any:
    """Makes a tensor of a subclass, with another's layout and no memory."""
    return torch.Tensor._make_wrapper_subclass(
        kind, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
    )


def exchange(a: torch.Tensor, b: torch.Tensor) -> None:
    """Swaps two tensors' classes and contents. Python looks for a Ctrl-C only after the call.

    `torch.utils.swap_tensors` would refuse any parameter that a compiler or a graph has seen.
    """
    a.__class__, b.__class__ = b.__class__, a.__class__
    torch._C._swap_tensor_impl(a, b)


def version_of(tensor: torch.Tensor | None) -> int | None:
    """Returns the count of a tensor's edits. Inference mode keeps none."""
    return None if tensor is None or tensor.is_inference() else tensor._version


def free_pinned_cache() -> None:
    torch._C._host_emptyCache()


def state_dict_hooks(module: torch.nn.Module) -> dict[Any, Callable[..., Any]]:
    return module._state_dict_hooks


def forward_hooks(module: torch.nn.Module) -> dict[Any, Callable[..., Any]]:
    return module._forward_hooks


@cache
def in_parts(op: Any) -> Callable[..., Any] | None:
    """Returns a `composite_kernel` that has a plain call's bytes in a mode or a subclass.

    Inside their handlers a view forgets that its base requires a gradient, by which matmul chooses.
    """
    kernel = composite_kernel(op)
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    if kernel is None or has_kernel("CPU") or has_kernel("CUDA"):  # As RMSNorm has, for CUDA alone.
        return None

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
            return kernel(*args, **kwargs)

    return run
