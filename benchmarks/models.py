"""Each family's denoiser at its real depth, made from a case of its package's spec."""

import copy
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from peft import LoraConfig, inject_adapter_in_model
from torch import nn

from samebits.formats.model import Batch
from samebits.packages.registry import Op, Registry
from samebits.spec import Draw
from samebits.verify.outcome import Skip

LORA_RANK = 16

# By package: its case, and the depths that are not the defaults of the model's class. Any other
# package gets its first case of real size, and those defaults.
CHOSEN: dict[str, tuple[str, dict[str, int]]] = {
    "flux2": ("klein 4B", {"num_layers": 5, "num_single_layers": 20}),
    "minimax-h3": ("32768", {}),
    "sd3": ("3.5 Large", {"num_layers": 38}),
    "wan": ("1.3B", {"num_layers": 30}),
}


@dataclass(frozen=True)
class Denoiser:
    """A model with the inputs of its case.

    Attributes:
        title: The family and the case.
        batch: Where the inputs have their samples, if the package says so.
    """

    title: str
    model: Any
    inputs: Mapping[str, Any]
    batch: Batch | None


def families(registry: Registry) -> dict[str, Op]:
    """Finds the packages of denoisers, by name."""
    models = {op: op.entry.model for op in registry.select(None) if op.entry.model}
    # Read as data, so that the sweep can also time a commit whose packages have no role.
    roles = {op: model.model_dump().get("role") for op, model in models.items()}
    return {op.name: op for op, role in roles.items() if role in (None, "denoiser")}


def build(op: Op, device: torch.device, *, tiny: bool) -> Denoiser:
    """Makes the weights on the device. A tiny model is the spec's first, and keeps its depth."""
    cases = [case for case in op.spec.function("layers").cases if case.full != tiny]
    name, depths = (None, {}) if tiny else CHOSEN.get(op.name, (None, {}))
    case = next((each for each in cases if name in (None, each.name)), None)
    if case is None:
        raise Skip(f"the spec of {op.name} has no case {name or 'of this size'}")
    values = dict(case.make(Draw("sweep", device, portable=False)))
    setting = values.pop("setting")
    if not isinstance(setting.model, diffusers.ModelMixin):
        raise Skip(
            f"its case {case.name!r} is not one model of diffusers', so its depth is unknown"
        )
    fixed = setting.fixed if hasattr(setting, "fixed") else setting.layout
    model = setting.model if tiny else deepened(setting.model, real_depths(setting.model) | depths)
    assert op.entry.model
    kind = f"{type(model).__module__}:{type(model).__name__}"
    batch = (op.entry.model.batches or {}).get(kind)
    return Denoiser(f"{op.entry.model.title}: {case.name}", model, {**values, **fixed}, batch)


def real_depths(model: Any) -> dict[str, int]:
    """Returns the counts of layers that its class has by default, where the model has fewer."""
    defaults = {
        name: each.default for name, each in inspect.signature(type(model)).parameters.items()
    }
    counts = {name: n for name, n in defaults.items() if name.endswith("layers") and type(n) is int}
    return {name: count for name, count in counts.items() if model.config[name] < count}


def deepened(model: Any, depths: Mapping[str, int]) -> Any:
    """Makes a model with more blocks, which repeat this one's weights in memory of their own.

    At no time does it hold more than the two models, each in its own dtypes.
    """
    alike = defaultdict(list)
    for name, weight in model.named_parameters():
        alike[_without_indices(name), weight.shape].append(weight)
    sources = {key: cycle(weights) for key, weights in alike.items()}
    with model.device, init_empty_weights(include_buffers=False):
        deep = type(model).from_config(model.config, **depths)
    weights = {
        name: next(sources[_without_indices(name), weight.shape]).detach().clone()
        for name, weight in deep.named_parameters()
    }
    deep.load_state_dict(weights, strict=False, assign=True)
    return deep.to(model.device).eval().requires_grad_(False)


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the outermost modules that stand in a list, and have parts of their own."""
    for child in module.children():
        if isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList):
            yield from [child] if any(True for _ in child.children()) else []
        else:
            yield from blocks(child)


def add_lora(model: Any) -> None:
    """Adds one to every linear of the blocks. Neither of its matrices is zero."""
    inside = {module for block in blocks(model) for module in block.modules()}
    names = [name for name, m in model.named_modules() if m in inside and type(m) is nn.Linear]
    config = LoraConfig(
        r=LORA_RANK, lora_alpha=LORA_RANK, target_modules=names, init_lora_weights=False
    )
    inject_adapter_in_model(config, model)


def twin(model: Any) -> Any:
    """Copies a model's modules, and shares its weights."""
    weights = (*model.parameters(), *model.buffers())
    return copy.deepcopy(model, {id(weight): weight for weight in weights})


def compiled(model: Any, backend: str, dynamic: bool | None) -> Any:
    """Returns a twin with each block compiled."""
    made = twin(model)
    for block in blocks(made):
        block.compile(backend=backend, dynamic=dynamic)
    return made


def _without_indices(name: str) -> str:
    """Drops the first index, which is the block's."""
    return re.sub(r"\.\d+\.", ".", name, count=1)
