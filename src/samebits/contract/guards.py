"""Checks what users can change about a module, once at the start of its forward.

These guards hold under any loader. The engine adds those that need the tool.
"""

import sys
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as every_module

from .interface import LINEAR, Call, Layer

WRAPPED, CUSTOM_PROCESSOR = "its forward is wrapped", "its processor is a custom one"
UNKNOWN_CLASS = "the layer does not know its class"
NOT_A_LINEAR = "it is not a plain Linear"

# A module's attribute that stands in for the method which runs its hooks, as in a trace.
INTERCEPTOR = "_call_impl"
# While these attributes of a module and these tables are empty, a call only runs its forward.
AROUND_A_FORWARD = (
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
    *("_compiled_call_impl", INTERCEPTOR),
)
GLOBAL_HOOKS = [getattr(every_module, f"_global{name}") for name in AROUND_A_FORWARD[:4]]

# The kernels that Python has registered, as "NAMESPACE/OP.OVERLOAD/DISPATCH_KEY".
_PYTHON_KERNELS: set[str] = torch.library._impls
_SHARED_KEYS = ("Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd", "")
_HARMLESS_MODES = ("torch.", "samebits.")  # Such as a default device, or a count of FLOPs.
_NOTHING: dict[str, Any] = {}
_count_function_modes = torch._C._len_torch_function_stack
_count_dispatch_modes = torch._C._len_torch_dispatch_stack


class Guards:
    """Those of one layer.

    Args:
        methods: Those of the stock class whose work the layer does.
        has_a_layer: Tells whether a part's own forward is only a layer, and so has stock's bytes.
    """

    def __init__(
        self,
        layer: Layer,
        methods: tuple[str, ...],
        has_a_layer: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        self._methods, self._has_a_layer = methods, has_a_layer
        self._processors = [tuple(name.split(":")) for name in layer.processors]
        # A Linear, or a module that holds one, is called if anything at all stands around it.
        linears = [f"{path}." for path, part in layer.parts.items() if part.kind == LINEAR]
        self._skipped = [
            (
                path.split("."),
                part.kind,
                _class_of(part.kind),
                any(each.startswith(f"{path}.") for each in linears),
            )
            for path, part in layer.parts.items()
            if part.kind and not path.startswith("*")
        ]
        self._anywhere = {part.kind for path, part in layer.parts.items() if path.startswith("*")}
        self._kernels = [
            (f"aten/{kernel}/{key}", fusion.op, device == "CUDA")
            for fusion in layer.fusions
            for kernel in fusion.kernels
            for device in ("CPU", "CUDA")
            for key in (device, f"Autograd{device}", *_SHARED_KEYS)
        ]
        self._entries = {entry for entry, _, _ in self._kernels}

    def examine(self, module: Any, stock: Any, call: Call, is_compiling: bool) -> Call | str:
        """Returns `call` less what the module rules out now, or why the layer cannot run at all.

        `stock` is the class that the layer serves.
        """
        kind, own = type(module), module.__dict__
        for name in self._methods:
            is_own = name != "forward" and name in own
            if is_own or (kind is not stock and getattr(kind, name) is not getattr(stock, name)):
                return f"it has its own {name}"
        if self._processors:
            processor = type(module.processor)
            if (processor.__module__, processor.__name__) not in self._processors:
                return CUSTOM_PROCESSOR
        if _count_function_modes() or (not is_compiling and _count_dispatch_modes()):  # noqa: SIM102
            if reason := why_not_under_modes():
                return reason

        parts: list[tuple[Any, bool]] = []
        unskippable = {}
        for path, expected, known, has_a_linear in self._skipped:
            part = module
            for step in path:  # A function may have taken a module's place.
                inside = getattr(part, "__dict__", _NOTHING)
                part = inside[step] if step in inside else inside.get("_modules", inside).get(step)
            if part is None:
                continue
            if type(part) is known or f"{type(part).__module__}:{type(part).__name__}" == expected:
                parts.append((part, has_a_linear))
            else:
                unskippable[part] = f"it is not a plain {expected.partition(':')[2]}"
        for part in list(module.modules())[1:] if self._anywhere else ():
            if f"{type(part).__module__}:{type(part).__name__}" in self._anywhere:
                parts.append((part, False))
            else:
                unskippable[part] = UNKNOWN_CLASS
        are_all_hooked = (
            every_module._global_forward_pre_hooks
            or every_module._global_forward_hooks
            or every_module._global_backward_pre_hooks
            or every_module._global_backward_hooks
        )
        for part, has_a_linear in parts:
            if (
                are_all_hooked
                or part._forward_pre_hooks
                or part._forward_hooks
                or part._backward_pre_hooks
                or part._backward_hooks
            ):
                unskippable[part] = "it has hooks"
            elif part._compiled_call_impl is not None:
                unskippable[part] = "it is compiled"
            elif "forward" in part.__dict__ and not (
                self._has_a_layer(part) or has_class_forward(part)
            ):
                unskippable[part] = "a wrapper owns its call" if has_a_linear else WRAPPED
            elif has_a_linear and INTERCEPTOR in part.__dict__:
                unskippable[part] = "its calls are being watched"
        if unskippable:
            call = call._replace(unskippable=unskippable)
        if is_compiling or not _PYTHON_KERNELS.isdisjoint(self._entries):
            call = also_refusing(call, self.replaced_kernels())
        return call

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def replaced_kernels(self) -> tuple[tuple[str, bool, str], ...]:
        """Lists each op that covers a replaced kernel, whether that is CUDA's, and the reason.

        torch itself swaps in other kernels where it finds packages like nvidia-cutlass-dsl.
        """
        return tuple(
            (op, on_gpu, f"torch's {entry.split('/')[1]} kernel has been replaced by another's")
            for entry, op, on_gpu in self._kernels
            if entry in _PYTHON_KERNELS
        )


def _class_of(kind: str) -> Any:
    """Returns the class of that name if it is imported, which is quicker to compare than names."""
    home, _, name = kind.partition(":")
    found = getattr(sys.modules.get(home), "__dict__", _NOTHING).get(name)
    return (
        found
        if isinstance(found, type) and f"{found.__module__}:{found.__name__}" == kind
        else None
    )


def why_not_under_modes() -> str | None:
    """Names an active mode that could change the result of an op that a fusion covers."""
    modes = [("function", each) for each in torch.overrides._get_current_function_mode_stack()]
    if not torch.compiler.is_compiling():
        count = _count_dispatch_modes()
        modes += [("dispatch", torch._C._get_dispatch_stack_at(i)) for i in range(count)]
    for level, mode in modes:
        if not type(mode).__module__.startswith(_HARMLESS_MODES):
            return f"the {level} mode {type(mode).__name__} may change what torch computes"
    return None


def also_refusing(call: Call, reasons: tuple[tuple[str, bool, str], ...]) -> Call:
    if not reasons:
        return call
    refused = {False: dict(call.refused[False]), True: dict(call.refused[True])}
    for op, on_gpu, reason in reasons:
        refused[on_gpu].setdefault(op, reason)
    return call._replace(refused=refused)


def has_class_forward(module: nn.Module) -> bool:
    """Tells whether a wrapper that was removed has left the class's own method on the instance."""
    forward = module.forward
    is_method = isinstance(forward, MethodType) and forward.__func__ is type(module).forward
    return is_method and getattr(forward, "__self__", None) is module


def methods_of(stock: Mapping[str, Any], layer: Layer) -> tuple[str, ...]:
    """Lists the methods of the layer's class that it stands in for, by a package's stock.json."""
    variants = stock["layers"].get(layer.kind, ())
    names = (name for variant in variants for name in variant["functions"])
    own = (name.removeprefix(f"{layer.kind}.") for name in names if f"{layer.kind}." in name)
    return tuple(sorted({"forward", *own}))
