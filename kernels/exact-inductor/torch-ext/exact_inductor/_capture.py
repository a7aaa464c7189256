"""Makes Dynamo capture the code that eager runs. All of this has private names.

Left alone, it takes the branches that a model keeps for compilers, runs NumPy's functions as
torch's, and splits sums such as `addcdiv` into steps that round otherwise.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from types import CodeType
from typing import Any

import torch
from torch._dynamo import bytecode_transformation as bytecode
from torch._dynamo import config, convert_frame, exc
from torch._dynamo.variables import ConstantVariable, TensorVariable, TorchInGraphFunctionVariable
from torch._dynamo.variables.optimizer import OptimizerVariable
from torch._dynamo.variables.torch import tracing_state_functions

from ._overrides import (
    MISSING,
    compiling_in_this_thread,
    own_config,
    replaced,
    replaced_item,
    without_rewinding,
)

Trusted = Callable[[Iterable[tuple[str, str]]], bool]

_AS_WRITTEN = {"trace_numpy": False, "enable_dynamo_decompositions": False}
_SPLIT_METHODS = ("method_add_", "method_addcmul_", "method_addcdiv_")
_SPLIT_FUNCTIONS = (torch.addcdiv, torch._foreach_lerp_, torch._foreach_pow)

# These parts of torch compute otherwise for a compiler. The others only ask how to be traced.
_MODELS_OF_TORCH = ("torch.nn.modules.transformer", "torch.nn.modules.activation", "torch.optim")


@contextmanager
def capturing_as_eager(is_trusted: Trusted) -> Iterator[None]:
    """Has Dynamo capture a frame as eager would run it. Enter it under torch.compile's lock.

    Args:
        is_trusted: Says whether code that asks `torch.compiler.is_compiling()` gives the same bytes
            for either answer. All other code is told no. It gets the module's and the function's
            name of each call on the way there, the innermost first.
    """
    frames: Any = convert_frame
    with (
        own_config(config, {"skip_nnmodule_hook_guards": False}),
        replaced(torch.compiler, "_compile_session_context", compiling_in_this_thread),
        replaced(frames, "trace_frame", partial(_trace_frame, frames.trace_frame)),
        replaced(frames, "compile_frame", partial(_capture, frames.compile_frame, is_trusted)),
    ):
        yield


def _trace_frame(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """Traces a frame, and then leaves the generators where other threads have brought them."""
    with ExitStack() as stack:

        def trace() -> Any:
            try:
                return stock.__wrapped__(*args, **kwargs)
            finally:
                stack.enter_context(without_rewinding())  # No sooner: the model may name them.

        return convert_frame.preserve_global_state(trace)()


def _capture(stock: Any, is_trusted: Trusted, *args: Any, **kwargs: Any) -> Any:
    """Captures a frame in eager's branches, in parts or not at all if those cannot be one graph."""
    given = signature(stock).bind(*args, **kwargs).arguments

    def as_eager(**changes: Any) -> Any:
        with _as_written(is_trusted):
            return stock(**given | changes)

    with replaced(convert_frame, "compile_frame", stock):  # For what torch compiles meanwhile.
        try:
            return as_eager()
        except (exc.BackendCompilerFailed, exc.SkipFrame):
            raise
        except Exception as error:
            if isinstance(error, exc.Unsupported) and not given["one_graph"]:
                raise  # Dynamo runs the frame as it is.
            reason = str(error).partition("\n")[0]
        # This raises what is not due to eager's branches, as any backend would.
        captured = stock(**given | {"compiler_fn": lambda graph, inputs: graph.forward})
        captured.bytecode = given["code"].replace()
        if not given["one_graph"]:
            return captured
        with suppress(Exception):  # Then only what the frame calls is compiled.
            captured = as_eager(one_graph=False)
    warnings.warn(
        f"samebits: {given['code'].co_name} is compiled in parts despite fullgraph=True, since "
        f"what it does in eager does not fit one graph: {reason}",
        stacklevel=1,
    )
    captured.bytecode = _allowing_graph_breaks(captured.bytecode, given["compiler_fn"])
    return captured


@contextmanager
def _as_written(is_trusted: Trusted) -> Iterator[None]:
    handlers = TorchInGraphFunctionVariable._get_handlers()

    def answer(stock: Any, function: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
        usual = stock(function, frame, *args, **kwargs)
        module, _ = next(_callers(frame))
        is_torch = module.startswith("torch.") and not module.startswith(_MODELS_OF_TORCH)
        return usual if is_torch or is_trusted(_callers(frame)) else ConstantVariable.create(False)

    with ExitStack() as stack:
        stack.enter_context(own_config(config, _AS_WRITTEN))
        for question, usual in tracing_state_functions().items():
            if usual:
                answering = partial(answer, handlers[question])
                stack.enter_context(replaced_item(handlers, question, answering))
        for function in _SPLIT_FUNCTIONS:
            stack.enter_context(replaced_item(handlers, function, MISSING))
        for method in _SPLIT_METHODS:  # torch 2.10 has no setting for these.
            stack.enter_context(replaced(TensorVariable, method, _decline))
        stack.enter_context(replaced(OptimizerVariable, "_set_capturable", _decline))
        yield


def _callers(frame: Any) -> Iterator[tuple[str, str]]:
    while frame is not None:
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name
        frame = getattr(frame, "parent", None)


def _decline(*args: Any, **kwargs: Any) -> None:
    """Stands in for one of Dynamo's special cases, so that it takes its general way."""


def _allowing_graph_breaks(code: CodeType, backend: Any) -> CodeType:
    """Returns the code with first steps that end `fullgraph=True` for the rest of the call.

    They undo what torch.compile's wrapper has set, which it restores when the call returns.
    """
    frames: Any = torch._C._dynamo.eval_frame
    context: Any = torch._dynamo.optimize(backend._torchdynamo_orig_backend)
    steps = [(frames.set_eval_frame, context.callback)]
    if hasattr(frames, "set_eval_frame_override"):
        steps.append((frames.set_eval_frame_override, frames._EvalFrameOverride.NONE))
    if hasattr(frames, "set_fullgraph_compiled_frame_count"):
        steps.append((frames.set_fullgraph_compiled_frame_count, -1))

    def prepend(instructions: list[Any], options: Any) -> None:
        start = [each.opname for each in instructions].index("RESUME") + 1
        for step in steps:
            instructions[start:start] = [
                *(bytecode.create_instruction("LOAD_CONST", argval=each) for each in step),
                *bytecode.create_call_function(1, True),
                bytecode.create_instruction("POP_TOP"),
            ]

    return bytecode.transform_code_object(code, prepend)[0]
