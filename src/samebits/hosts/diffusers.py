"""What is known of diffusers' hooks and attention backends, which have private names."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from importlib import import_module
from typing import Any

_DISPATCH = "diffusers.models.attention_dispatch"
_WITHOUT_BACKENDS = "diffusers.models.attention_processor"  # Its processors call SDPA themselves.
_HOOKS = "diffusers.hooks"
_OURS = "samebits"  # The backend that is native with our op for torch's SDPA.

MODELS = "diffusers.models."  # Its modules and processors are defined in there.
DISPATCH_FUNCTION = "dispatch_attention_fn"
NATIVE_ON_A_SHARE = f"{_DISPATCH}:_native_attention_forward_op"  # Of the heads, under Ulysses.
OFFLOADING_HOOKS = {
    f"{_HOOKS}.group_offloading:{name}Hook" for name in ("GroupOffloading", "LayerExecutionTracker")
}
ATTRIBUTES = {"_diffusers_hook"}  # Those that its hooks give a module.
SDPA_MASK = "attention_mask"  # Among the keywords that a model hands to its processors.


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str, Any] | None:
    """Returns the holder and the attribute of what a wrapper calls, and its hook."""
    if wrapper.__module__ != f"{_HOOKS}.hooks" or "function_reference" not in _free(wrapper):
        return None
    holder = wrapper.__closure__[_free(wrapper).index("function_reference")].cell_contents
    is_replaced = getattr(holder, "original_forward", None) is not None
    return holder, "original_forward" if is_replaced else "forward", holder.pre_forward.__self__


def _free(function: Any) -> tuple[str, ...]:
    names: tuple[str, ...] = function.__code__.co_freevars
    return names


def stateful(modules: Iterable[Any]) -> list[str]:
    """Names their hooks that carry something from one call to the next, as caches do."""
    registries = [m._diffusers_hook for m in modules if "_diffusers_hook" in m.__dict__]
    return [name for each in registries for name, hook in each.hooks.items() if hook._is_stateful]


def kept_in_float32(model: Any) -> set[str]:
    """Names the modules and parameters that a load in a half type leaves in float32."""
    return set(model._keep_in_fp32_modules or ())


def use_native_attention(model: Any) -> None:
    """Sets one model's backend. Its `set_attention_backend` would change the process's too."""
    for module in model.modules():
        if hasattr(module, "processor"):
            module.processor._attention_backend = "native"


def add_backend(around: Callable[..., Any]) -> None:
    """Registers "samebits", whose calls are `around(the native backend, *arguments)`."""
    dispatch = import_module(_DISPATCH)
    names, registry = dispatch.AttentionBackendName, dispatch._AttentionBackendRegistry
    if _OURS in registry._backends:
        return
    backends, native = registry._backends, names.NATIVE

    @wraps(backends[native])  # diffusers passes the keywords that the signature has.
    def backend(*args: Any, **kwargs: Any) -> Any:
        return around(backends[native], *args, **kwargs)

    constraints = registry._constraints[native]
    registry.register(_add_name(names), constraints, supports_context_parallel=True)(backend)


def _add_name(names: Any) -> Any:
    """Adds a member to the enum of backends, since diffusers takes no name that it lacks."""
    member: Any = str.__new__(names, _OURS)
    key = _OURS.upper()
    vars(member).update(_name_=key, _value_=_OURS, __objclass__=names)
    # A process that has not registered it unpickles native, which has the same bytes.
    member.__reduce_ex__ = lambda protocol: (getattr, (names, key, names.NATIVE))
    setattr(names, key, member)
    names._member_names_.append(key)
    names._member_map_[key] = names._value2member_map_[_OURS] = member
    return member


def attention_backend(module: Any) -> str | None:
    """Names the backend, if the module is one of diffusers' attentions."""
    processor: Any = getattr(module, "processor", None)
    if _DISPATCH not in sys.modules or not hasattr(processor, "_attention_backend"):
        return None
    registry = sys.modules[_DISPATCH]._AttentionBackendRegistry
    chosen = processor._attention_backend or registry.get_active_backend()[0]
    return str(getattr(chosen, "value", chosen))


def why_not_native(processor: Any) -> str | None:
    """Says why a stock processor's backend would not simply call torch's SDPA."""
    dispatch = sys.modules[_DISPATCH]
    registry = dispatch._AttentionBackendRegistry
    chosen = getattr(processor, "_attention_backend", None) or registry.get_active_backend()[0]
    if (name := getattr(chosen, "_value_", chosen)) not in ("native", _OURS):
        return f"its attention backend is {name}, and not native"
    if registry._backends[dispatch.AttentionBackendName.NATIVE] is not dispatch._native_attention:
        return "diffusers' native attention backend has been replaced"
    return None


def why_not_local_sdpa(processor: Any) -> str | None:
    """Says why a stock processor would do more than call torch's SDPA in this process."""
    if getattr(processor, "_parallel_config", None) is not None:
        return "context parallelism is on"
    return why_not_native(processor)


def native_entries() -> list[tuple[Any, str]]:
    """Lists the functions that stock processors reach through a table, each with its module."""
    return [(import_module(_DISPATCH), "_native_attention")]


def native_code(processor: str) -> list[str]:
    """Lists the functions between a stock processor, as "MODULE:CLASS", and torch's kernel."""
    helpers = ["_native_attention", "_maybe_pack_kv_for_rocm_sdpa"]  # The second is from 0.44 on.
    home = processor.partition(":")[0]
    return [
        *[f"{home}:{DISPATCH_FUNCTION}"] * (home != _WITHOUT_BACKENDS),
        *(f"{_DISPATCH}:{name}" for name in helpers if hasattr(sys.modules.get(_DISPATCH), name)),
        "torch.nn.functional:scaled_dot_product_attention",
    ]


def trading_rows_for_heads(config: Any, forward: Any, backward: Any, *tensors: Any) -> Any:
    """Runs an attention between the two exchanges of Ulysses."""
    return sys.modules[_DISPATCH]._templated_context_parallel_attention(
        *tensors, forward_op=forward, backward_op=backward, _parallel_config=config
    )
