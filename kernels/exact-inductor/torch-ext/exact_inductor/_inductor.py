"""All that touches Inductor, whose options and private names change between releases."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch._functorch import config as aot_config
from torch._guards import TracingContext
from torch._inductor import config, ir, lowering
from torch._inductor.codegen.cpp import CppKernel
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V, ops
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_any

from . import refusals
from ._overrides import (
    compiling_in_this_thread,
    own_config,
    replaced,
    restoring_libdevice,
    without_rewinding,
)
from ._tracing import as_eager_runs
from .allowed import ARITHMETIC, VIEWS, against, aten

_OPTIONS: dict[str, object] = {
    # No fused multiply-add, true division, subnormals, and CUDA's own exp.
    "emulate_precision_casts": True,
    "emulate_divison_rounding": True,  # Its name before the next one came.
    "eager_numerics.division_rounding": True,
    "eager_numerics.disable_ftz": True,
    "eager_numerics.use_pytorch_libdevice": True,
    "use_fast_math": False,
    "cpp.enable_unsafe_math_opt_flag": False,
    "cpp.enable_floating_point_contract_flag": "off",
    # No rewriting of the graph, or of its layouts.
    "use_pre_grad_passes": False,
    "use_joint_graph_passes": False,
    "use_post_grad_passes": True,
    "pattern_matcher": False,
    "freezing": False,
    "layout_optimization": False,
    "comprehensive_padding": False,
    # Random numbers are drawn by eager's kernels, in eager's order.
    "fallback_random": True,
    "reorder_for_locality": False,
    "reorder_for_peak_memory": False,
}


@dataclass
class Compiled:
    """A graph, ready to be called with its inputs.

    Attributes:
        operations: Each one of the forward but the views, with the reason why it is not fused.
        mutated: The places of the inputs that it writes to.
        opaque: The calls of the forward that are not plain arithmetic: ATen's random operations,
            and all custom ones. Each has its operation and its node's stack trace.
        refusal: Why it must not be called, if there is a reason.
    """

    call: Callable[..., Any] = field(init=False)
    operations: list[tuple[str, str | None]] = field(default_factory=list)
    mutated: list[int] = field(default_factory=list)
    opaque: list[tuple[Any, str | None]] = field(default_factory=list)
    refusal: str | None = None


def compile_graph(graph: GraphModule, inputs: Sequence[Any]) -> Compiled:
    """Compiles what torch.compile hands to a backend. It may change the graph."""
    # The backward's compiler lives on, and must not keep the inputs alive.
    compiled, count = Compiled(refusal=refusals.of_captured(graph.graph)), len(inputs)

    def compile_part(part: GraphModule, *args: Any, **options: Any) -> Any:
        if not options.get("is_backward"):
            _describe(compiled, part, count)
        options.pop("get_decomp_fn", None)  # Inductor's cache cannot pickle it, and would stay off.
        with _configured():  # A backward is compiled later, when it first runs.
            return compile_fx_inner(part, *args, **options)

    usual = select_decomp_table()
    kept = {op: usual[op] for op in (*VIEWS, aten.stack.default) if op in usual}
    kept[aten.copy.default] = _convert_then_copy
    kept[aten.convolution.default] = _convolve_then_add
    with _configured(), compiling_in_this_thread(), as_eager_runs():
        call: Any = compile_fx(graph, list(inputs), compile_part, None, kept)
    compiled.call = call
    return compiled


@contextmanager
def _configured() -> Iterator[None]:
    with (
        compile_lock,
        own_config(config, _OPTIONS | {"post_grad_custom_post_pass": _HoldToTheList()}),
        # AOTAutograd's cache would skip compile_part. Inductor's own stays on.
        own_config(aot_config, {"enable_autograd_cache": False}),
        # Whatever the options, torch 2.10's CPU code would drop a rounding that is widened again.
        replaced(CppKernel, "cache_dtype_convert", lambda *args: None),
        without_rewinding(),
        restoring_libdevice(),
    ):
        yield


def _describe(compiled: Compiled, module: GraphModule, inputs: int) -> None:
    forward = module.graph
    parts = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    calls = ((_opaque_operation(node), node.stack_trace) for part in parts for node in part.nodes)
    compiled.opaque = [(op, trace) for op, trace in calls if op]
    nodes = [node for node in _operations(forward) if node.target not in VIEWS]
    compiled.operations = [(str(node.target), against(node)) for node in nodes]
    traced: Any = TracingContext.get().fw_metadata
    compiled.mutated = [
        place
        for place, each in enumerate(traced.input_info)
        if each.mutates_data or each.mutates_metadata or each.mutates_storage_metadata
    ]
    compiled.refusal = compiled.refusal or refusals.of_traced(forward)
    if compiled.mutated and len(traced.input_info) != inputs:
        compiled.refusal = "it writes to an input that shares its memory with another"


def _opaque_operation(node: Node) -> OpOverload | None:
    op: object = node.target
    args = node.args
    if isinstance(op, HigherOrderOperator) and args:  # Such as the one around a custom write.
        op, args = args[0], args[1:]
    if not isinstance(op, OpOverload):
        return None
    if op.namespace not in ("aten", "prims"):
        return op
    names = (each.name for each in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | dict(node.kwargs)
    is_attention = any(each.name == "dropout_p" for each in op._schema.arguments)
    draws = given.get("dropout_p") if is_attention else torch.Tag.nondeterministic_seeded in op.tags
    return op if draws else None


def _convert_then_copy(target: Tensor, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(source, Tensor) or source.dtype == target.dtype:
        return NotImplemented
    return aten.copy(target, source.to(target.dtype), non_blocking)


def _convolve_then_add(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    """Splits off the bias, which torch adds after cuDNN in a pass that Inductor can fuse."""
    if bias is None or not x.is_cuda or bias.dtype != x.dtype or has_free_unbacked_symbols(x):
        return NotImplemented
    backend = torch._C._select_conv_backend(x, weight, bias, *options)
    if backend != torch._C._ConvBackend.Cudnn:  # type: ignore[attr-defined]
        return NotImplemented
    out = aten.convolution(x, weight, None, *options)
    summed = out + bias.view(-1, *[1] * (x.dim() - 2))
    return summed if summed.stride() == out.stride() else NotImplemented


def _operations(graph: Graph) -> list[Node]:
    """Returns the nodes that make tensors. A last copy_ only hands an input its new value."""
    return [
        node
        for node in graph.nodes
        if isinstance(node.target, OpOverload)
        and node.target is not aten.copy_.default
        and tree_any(lambda value: isinstance(value, Tensor), node.meta.get("val"))
    ]


class _HoldToTheList(CustomGraphPass):
    """Gives each node that computes a lowering of our own."""

    def __call__(self, graph: Graph) -> None:
        for node in _operations(graph):
            if against(node):
                node.target = _stand_in(_eagers_kernel, node.target)
            elif node.target in ARITHMETIC:
                node.target = _stand_in(_rounded_formula, node.target)

    def uuid(self) -> bytes:
        return get_hash_for_files(tuple(map(str, sorted(Path(__file__).parent.glob("*.py")))))


@cache
def _stand_in(how: Callable[..., Any], op: Any) -> Callable[..., Any]:
    """Returns a target that computes as `op` does, and that Inductor lowers through `how`."""

    def target(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    target.__name__ = target.__qualname__ = f"{how.__name__}_{str(op).replace('.', '_')}"
    lowering.lowerings[target] = lambda *args, **kwargs: how(op, V.current_node, args, kwargs)
    return target


def _eagers_kernel(op: Any, node: Node, args: Any, kwargs: Any) -> Any:
    """Calls eager's kernel with eager's strides, by which it picks its order of summation."""
    handler = lowering.fallback_handler(op, add_to_fallback_set=False)
    named = {name: _laid_out(value, node.kwargs[name]) for name, value in kwargs.items()}
    return handler(*_laid_out(args, node.args), **named)


def _laid_out(value: Any, traced: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_laid_out(*pair) for pair in zip(value, traced, strict=True)]
    if isinstance(value, ir.IRNode) and isinstance(traced.meta.get("val"), Tensor):
        strides = convert_shape_to_inductor(traced.meta["val"].stride())
        return ir.ExternKernel.require_exact_strides(value, strides)
    return value


class _Float32:
    """Inductor's lowerings, by name."""

    def __getattr__(self, name: str) -> Any:
        packet = getattr(aten, name)
        overload = "Tensor" if "Tensor" in packet.overloads() else "default"
        return lowering.lowerings[getattr(packet, overload)]


def _rounded_formula(op: Any, node: Node, args: Any, kwargs: Any) -> Any:
    rule, dtype = ARITHMETIC[op], node.meta["val"].dtype
    operands = [
        lowering.to_dtype(each, torch.float32)
        if isinstance(each, ir.TensorBox)
        else struct.unpack("f", struct.pack("f", each))[0]
        for each in args[: rule.operands]
    ]

    def rounded(value: Any) -> Any:
        if dtype == torch.float32:
            return value
        return ops.to_dtype(ops.to_dtype(value, dtype, use_compute_types=False), dtype)

    return lowering.make_pointwise(rounded, override_return_dtype=dtype)(
        rule.formula(_Float32(), *operands)
    )
