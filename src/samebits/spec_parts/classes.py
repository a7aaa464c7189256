"""For the spec of a model package that `samebits new` starts: a model of any class, by its name."""

import importlib.metadata
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..hosts.diffusers import kept_in_float32, use_native_attention
from ..patching.blocks import blocks_in
from ..spec import Arguments, Case, Control, Draw, Spec
from ..support.nested import leaves
from .models import Normal, Setting, after, family_spec


class Whole(nn.Module):
    """Holds a model, and returns every floating tensor that one of its methods does."""

    def __init__(self, model: nn.Module, method: str, device: torch.device) -> None:
        super().__init__()
        self.model, self.method, self.device = model, method, device

    def forward(self, return_dict: bool = False, **inputs: Any) -> list[Tensor]:
        call = self.model if self.method == "forward" else getattr(self.model, self.method)
        found = (each for _, each in leaves(call(**inputs)) if isinstance(each, Tensor))
        return [each for each in found if each.is_floating_point()]

    def blocks(self) -> list[Any]:
        return [block for _, block in blocks_in(self.model)] or [self.model]

    def compile_repeated_blocks(self, **options: Any) -> None:
        for block in self.blocks():
            block.compile(**options)


def class_case(
    name: str,
    model: tuple[str, Mapping[str, Any]],
    values: Callable[[Normal], Arguments],
    fixed: Callable[[Normal], Arguments],
    dtype: torch.dtype = torch.bfloat16,
    *,
    method: str = "forward",
    **marks: Any,
) -> Case:
    """Makes a case as `model_case` does, for a class that is named "MODULE:CLASS"."""

    def make(draw: Draw) -> Arguments:
        same = Draw(name, draw.device, portable=not marks.get("full"))
        whole = Whole(random_model(same, dtype, *model), method, draw.device)
        with draw.device:
            setting = Setting(whole, fixed(partial(same.normal, dtype=dtype)))
        return {"setting": setting, **values(partial(draw.normal, dtype=dtype))}

    return Case(name, dtype, make, **marks)


def class_spec(model: str, cases: Sequence[Case], exempt: Mapping[str, str] | None = None) -> Spec:
    """Makes a spec as `family_spec` does. `exempt` has more fault checks that do not apply."""
    module, _, name = model.partition(":")
    (layers,) = family_spec(module, name, cases).functions
    control = Control("blocks one ULP off", after(_nudge), cases[0].name, "bitwise", "out")
    exempt = {**layers.exempt, **(exempt or {})}
    layers = replace(layers, reference_name=name, controls=[control], exempt=exempt)
    installed = importlib.metadata.distributions(name=module.partition(".")[0])
    return Spec([layers], libraries=[each.name for each in installed][:1], modules=[module])


def random_model(draw: Draw, dtype: torch.dtype, name: str, config: Mapping[str, Any]) -> nn.Module:
    """Builds one in the dtypes that a checkpoint loads in, with no weight that is all 1 or 0."""
    kind, gpus = pkgutil.resolve_name(name), [draw.device] * (draw.device.type == "cuda")
    # A weight norm would keep a tensor with a history, which cannot be copied.
    with torch.random.fork_rng(gpus), draw.device, torch.no_grad():
        (torch.cuda if gpus else torch.default_generator).manual_seed(0)  # For random buffers.
        settings = getattr(kind, "config_class", None)
        model: nn.Module = kind(settings(**deepcopy(config))) if settings else kind(**config)
    is_of_diffusers = hasattr(model, "register_to_config")
    kept = kept_in_float32(model) if is_of_diffusers else set()
    weights = dict(model.named_parameters())
    for path, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            own = torch.float32 if kept.intersection(path.split(".")) else dtype
            tensor.data = _weight(draw, path, tensor, own) if path in weights else tensor.to(own)
    use_native_attention(model)
    return model.to(draw.device).eval().requires_grad_(False)


def _weight(draw: Draw, path: str, like: Tensor, dtype: torch.dtype) -> Tensor:
    if like.dim() > 1 and like.numel():
        return draw.normal(*like.shape, dtype=dtype, scale=like[0].numel() ** -0.5)
    return draw.normal(*like.shape, dtype=dtype, scale=0.2) + path.endswith("weight")


def _nudge(whole: Any) -> None:
    def hook(module: Any, inputs: object, output: Any) -> Any:
        is_float = isinstance(output, Tensor) and output.is_floating_point()
        return output.nextafter(torch.zeros_like(output)) if is_float else output

    for block in whole.blocks():
        for module in block.modules():
            module.register_forward_hook(hook)
