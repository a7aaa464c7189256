"""For a model package's spec: a diffusers model with random weights, stock and patched."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..bench import Benchmark, Workload
from ..hosts.diffusers import kept_in_float32, use_native_attention
from ..patching import patch
from ..spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec

Normal = Callable[..., Tensor]  # Takes a shape, and draws in the case's dtype.
Maker = str | Callable[..., Any]  # The name of a class of diffusers', or what makes a model.

STEP = "forward and backward"
_NOT_OURS = "it would test diffusers' own forward; the ops have this check"


@dataclass(frozen=True)
class Setting:
    """A model, and those of its inputs that the checks leave as they are."""

    model: Any = field(repr=False)
    fixed: Arguments = field(repr=False)
    trains: bool = field(default=False, repr=False)  # A call computes every gradient too.
    autocasts: bool = field(default=False, repr=False)
    has_hooks: bool = field(default=False, repr=False)  # Every module notes that it was called.
    is_twin: bool = field(default=False, repr=False)
    twins: dict[object, "Setting"] = field(default_factory=dict, repr=False)


def model_case(
    name: str,
    model: tuple[Maker, Mapping[str, Any]],
    values: Callable[[Normal], Arguments],
    fixed: Callable[[Normal], Arguments],
    dtype: torch.dtype = torch.bfloat16,
    *,
    prepare: Callable[[Any], object] = lambda model: None,
    **marks: Any,
) -> Case:
    """A call of `model`, which is a `Maker` and the configuration that it gets.

    Args:
        values: Makes the inputs that the checks vary.
        fixed: Makes the others. Tensors that it makes itself land on the case's device.
        prepare: Changes the model, so that it takes another branch of the stock code.
    """

    def make(draw: Draw) -> Arguments:
        # The checks refill one draw's tensors from another's, so every draw has the same setting.
        same = Draw(name, draw.device, portable=not marks.get("full"))
        made = _random_model(same, dtype, *model)
        prepare(made)
        with draw.device:
            setting = Setting(made, fixed(partial(same.normal, dtype=dtype)))
        return {"setting": setting, **values(partial(draw.normal, dtype=dtype))}

    return Case(name, dtype, make, **marks)


def stock(setting: Setting, **values: Tensor) -> Tensor:
    """All that the model returns, as one vector."""
    with (
        contiguous_gradients(setting.model if setting.trains and not setting.is_twin else None),
        _autocast(setting.model.device) if setting.autocasts else nullcontext(),
    ):
        returned = setting.model(**values, **setting.fixed, return_dict=False)
    tensors = [each for out in returned for each in (out if isinstance(out, list) else [out])]
    out = torch.cat([tensor.flatten() for tensor in tensors])
    if not setting.trains:
        return out
    torch.autograd.grad(out, list(setting.model.parameters()), out.detach(), allow_unused=True)
    return out.detach()


def after(change: Callable[[Any], object]) -> Implementation:
    """The model once it has been changed. That is done once, to a twin that shares its weights."""

    def call(setting: Setting, **values: Tensor) -> Tensor:
        if change not in setting.twins:
            weights = (*setting.model.parameters(), *setting.model.buffers())
            model = copy.deepcopy(setting.model, {id(weight): weight for weight in weights})
            change(model)
            setting.twins[change] = replace(setting, model=model, is_twin=True, twins={})
        out = stock(setting.twins[change], **values)
        if setting.has_hooks:
            stock(setting, **values)
            if skipped := _called(setting.model) - _called(setting.twins[change].model):
                raise AssertionError(
                    f"a layer skips {', '.join(sorted(skipped))} in spite of hooks; "
                    "name each among its layer's parts"
                )
        return out

    return call


def family_spec(module: str, model: str, cases: Sequence[Case], queries: str = "norm_q") -> Spec:
    """That the patched `model`, a class of diffusers' `module`, has the stock one's bytes.

    The first case in float32 also runs under autocast, as a trainer's master weights do. The first
    of all also runs with a hook on every module, none of which a layer may then skip. The control
    changes the output of the modules whose names end in `queries`.
    """
    nudged = after(partial(_nudge, queries))
    masters = [_under_autocast(case) for case in cases if case.dtype == torch.float32][:1]
    layers = Function(
        name="layers",
        export="FAMILY",
        reference=stock,
        reference_name=f"diffusers' {model}",
        through=lambda family: after(partial(patch, family=family)),
        outputs=["out"],
        differentiable=[],
        batch_axes={},
        cases=[*cases, *masters, _with_hooks(cases[0])],
        claims=[Claim("bitwise", ["out"])],
        controls=[Control("queries one ULP off", nudged, cases[0].name, "bitwise", "out")],
        exempt={
            **dict.fromkeys(["layout", "size", "streams"], _NOT_OURS),
            "modes: torch.compile": "Inductor changes the bytes of all that is not one of the ops",
            "modes: torch.export": "the model is an argument here, which export does not take",
        },
    )
    return Spec([layers], libraries=["diffusers"], modules=[module])


def family_benchmark(
    spec: Spec,
    steps: Sequence[str] = (),
    *,
    with_other_packages: bool = False,
    compile_blocks: Callable[[Any], object] = lambda m: m.compile_repeated_blocks(dynamic=False),
) -> Benchmark:
    """The forward of each real size, in turns with torch.compile of each block.

    Args:
        steps: For these cases, also the forward and backward.
        with_other_packages: Time what `patch` does, for a model that several packages serve.
        compile_blocks: For a model that does not name its repeated blocks.
    """
    function = spec.function("layers")
    if with_other_packages:
        function = replace(function, name="patch", through=lambda family: after(patch))
    real = [case for case in function.cases if case.full]
    blocks, name = after(compile_blocks), function.name
    timed = partial(
        Workload, name, eager=stock, bytes_moved=0, ceiling=None, compiled=blocks, repetitions=9
    )
    return Benchmark(
        cuda=[
            *(timed(case, headline=case is real[0]) for case in real),
            *(timed(_training(function.case(step))) for step in steps),
        ],
        cpu=[timed(function.cases[0], headline=True)],
        functions=[function] if with_other_packages else [],
    )


def _training(case: Case) -> Case:
    def make(draw: Draw) -> Arguments:
        arguments = case.make(draw)
        model, fixed = arguments["setting"].model, arguments["setting"].fixed
        setting = Setting(model.requires_grad_(), fixed, trains=True)
        return arguments | {"setting": setting}

    return replace(case, name=f"{case.name}, {STEP}", make=make)


def _under_autocast(case: Case) -> Case:
    def make(draw: Draw) -> Arguments:
        arguments = case.make(draw)
        return arguments | {"setting": replace(arguments["setting"], autocasts=True)}

    return replace(case, name=f"{case.name} under autocast", make=make, probe=False)


def _with_hooks(case: Case) -> Case:
    def make(draw: Draw) -> Arguments:
        arguments = case.make(draw)
        for module in arguments["setting"].model.modules():
            module.register_forward_pre_hook(lambda called, _: setattr(called, "was_called", True))
        return arguments | {"setting": replace(arguments["setting"], has_hooks=True)}

    return replace(case, name=f"{case.name} with hooks", make=make, probe=False)


def _called(model: Any) -> set[str]:
    return {name for name, module in model.named_modules() if "was_called" in vars(module)}


@contextmanager
def _autocast(device: torch.device) -> Iterator[None]:
    """torch warns of an RMSNorm whose weight is wider than its input."""
    with torch.autocast(device.type, torch.bfloat16), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mismatch dtype")
        yield


@contextmanager
def contiguous_gradients(model: Any) -> Iterator[None]:
    """For the outputs of a stock model's attention modules, if there is a model.

    Under torch 2.11, a stock backward can fault without this, if two kinds of block give cuDNN's
    attention gradients of one shape and of other strides.
    """

    def hook(module: Any, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            output.register_hook(Tensor.contiguous)

    with ExitStack() as hooks:
        for module in model.modules() if model else ():
            if hasattr(module, "processor"):
                hooks.enter_context(module.register_forward_hook(hook))
        yield


def _random_model(draw: Draw, dtype: torch.dtype, make: Maker, config: Mapping[str, Any]) -> Any:
    """With the mixture of dtypes that a checkpoint loads in, and no weight that is all 1 or 0."""
    import diffusers

    with torch.random.fork_rng([draw.device] * (draw.device.type == "cuda")), draw.device:
        model = (getattr(diffusers, make) if isinstance(make, str) else make)(**config)
    kept = kept_in_float32(model)
    for path, weight in model.named_parameters():
        is_matrix = weight.dim() > 1 and path.endswith("weight")
        values = draw.normal(
            *weight.shape,
            dtype=torch.float32 if kept.intersection(path.split(".")) else dtype,
            scale=weight[0].numel() ** -0.5 if is_matrix else 0.2,
        )
        weight.data = values + 1 if path.endswith("weight") and not is_matrix else values
    use_native_attention(model)  # Whichever is the process's default.
    return model.to(draw.device).eval().requires_grad_(False)


def _nudge(queries: str, model: Any) -> None:
    def hook(module: Any, inputs: object, output: Tensor) -> Tensor:
        return output.nextafter(torch.zeros_like(output))

    for name, module in model.named_modules():
        if name.endswith(queries):
            module.register_forward_hook(hook)
