"""For the spec of an autoencoder's package: diffusers' own, with random weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..bench import Benchmark
from ..spec import Arguments, Case, Draw, Spec
from .classes import Whole, class_spec, random_model
from .models import Setting, family_benchmark


class Coder(Whole):
    """Holds an autoencoder, and returns its picture, or the parameters of its latents."""

    @torch.no_grad()  # As pipelines call it. Under grad a layer may leave the call to stock code.
    def forward(self, return_dict: bool = False, **inputs: Any) -> list[torch.Tensor]:
        (out,) = getattr(self.model, self.method)(*inputs.values(), return_dict=False)
        return [getattr(out, "parameters", out)]


def coder_case(
    name: str,
    model: tuple[str, Mapping[str, Any]],
    method: str,
    shape: Sequence[int],
    dtype: torch.dtype = torch.bfloat16,
    *,
    prepare: Callable[[Any], object] = lambda model: None,
    **marks: Any,
) -> Case:
    """Makes a call of "decode" or "encode", for a class "MODULE:CLASS" and its configuration.

    `prepare` changes the model, as by turning on tiling.
    """

    def make(draw: Draw) -> Arguments:
        same = Draw(name, draw.device, portable=not marks.get("full"))
        made = random_model(same, dtype, *model)
        prepare(made)
        setting = Setting(Coder(made, method, draw.device), {})
        return {"setting": setting, "x": draw.normal(*shape, dtype=dtype)}

    return Case(name, dtype, make, **marks)


def channels_last(model: Any) -> None:
    """Lays out the weights of its convolutions so."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for name, weight in model.named_parameters():
        if name.endswith("weight") and weight.dim() in layouts:
            weight.data = weight.data.to(memory_format=layouts[weight.dim()])


def coder_spec(models: Sequence[str], cases: Sequence[Case], modules: Sequence[str] = ()) -> Spec:
    """That the patched `models` have the stock ones' bytes. `modules` have more of their code."""
    spec = class_spec(models[0], cases)
    homes, _, names = zip(*(each.partition(":") for each in models), strict=True)
    layers = replace(spec.functions[0], reference_name=f"diffusers' {' and '.join(names)}")
    return replace(spec, functions=[layers], modules=[*homes, *modules])


def coder_benchmark(spec: Spec, *names: str) -> Benchmark:
    """Times the real sizes of these names. torch.compile would take minutes for each."""
    whole = family_benchmark(spec)
    cuda = [replace(each, compiled=False) for each in whole.cuda if each.case.name in names]
    return Benchmark(cuda, [replace(each, compiled=False) for each in whole.cpu])
