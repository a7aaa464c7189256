"""Each family's denoiser at its real depth, made from a case of its package's spec."""

import copy
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from diffusers.configuration_utils import ConfigMixin
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn

import samebits
from samebits.formats.model import Batch
from samebits.packages.registry import Op, Registry
from samebits.patching.blocks import blocks_in
from samebits.spec import Draw
from samebits.verify.outcome import Skip

LORA_RANK = 16
_ONE_FOR_EACH_BLOCK = ("control_hidden_states_scale",)  # So a deeper model needs its default.

# By package: its case, and the depths that are not the defaults of the model's class. Any other
# package gets its first case of real size, and those defaults.
CHOSEN: dict[str, tuple[str, dict[str, Any]]] = {
    "flux2": ("klein 4B", {"num_layers": 5, "num_single_layers": 20}),
    "minimax-h3": ("32768", {}),
    "qwen-image21": ("no cache", {}),
    "sd3": ("3.5 Large", {"num_layers": 38}),
    "wan": ("1.3B", {"num_layers": 30}),
    "wan-animate": ("14B", {"inject_face_latents_blocks": 5}),
    "wan-vace": ("1.3B", {"num_layers": 30, "vace_layers": list(range(0, 30, 2))}),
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
    every = registry.select(None)
    return {op.name: op for op in every if op.entry.model and op.entry.model.is_denoiser}


def build(op: Op, device: torch.device, *, tiny: bool, shared: bool = False) -> Denoiser:
    """Makes the weights on the device. A tiny model is the spec's first, and keeps its depth."""
    made, depths = shallow(op, device, None, tiny=tiny)
    if tiny:
        return made
    inputs = {name: x for name, x in made.inputs.items() if name not in _ONE_FOR_EACH_BLOCK}
    return replace(made, model=deepened(made.model, depths, shared=shared), inputs=inputs)


def shallow(
    op: Op, device: torch.device, name: str | None, *, tiny: bool
) -> tuple[Denoiser, dict[str, Any]]:
    """Makes a case of a family's spec, by default the chosen one, and returns its real depths."""
    cases = [case for case in op.spec.function("layers").cases if case.full != tiny]
    usual, depths = (None, {}) if tiny else CHOSEN.get(op.name, (None, {}))
    case = next((each for each in cases if (name or usual) in (None, each.name)), None)
    if case is None:
        others = ", ".join(each.name for each in cases) or "none of this size"
        raise Skip(f"{op.name} has no case {name or usual!r}; it has {others}")
    values = dict(case.make(Draw("sweep", device, portable=False)))
    setting = values.pop("setting")
    model, fixed = setting.model, setting.fixed if hasattr(setting, "fixed") else setting.layout
    if not isinstance(model, ConfigMixin):
        raise Skip(
            f"its case {case.name!r} is not one model of diffusers', so its depth is unknown"
        )
    assert op.entry.model
    batch = (op.entry.model.batches or {}).get(f"{type(model).__module__}:{type(model).__name__}")
    made = Denoiser(f"{op.entry.model.title}: {case.name}", model, {**values, **fixed}, batch)
    return made, {} if tiny else real_depths(model) | (depths if case.name == usual else {})


def real_depths(model: Any) -> dict[str, int]:
    """Returns the counts of layers that its class has by default, where the model has fewer."""
    defaults = {
        name: each.default for name, each in inspect.signature(type(model)).parameters.items()
    }
    counts = {name: n for name, n in defaults.items() if name.endswith("layers") and type(n) is int}
    return {name: count for name, count in counts.items() if model.config[name] < count}


def deepened(model: Any, depths: Mapping[str, Any], *, shared: bool = False) -> Any:
    """Makes a model with more blocks, which repeat this one's weights.

    Blocks that share their memory compute the same bytes in the same time, since one block is
    larger than a GPU's cache. So a model can be timed on a card that could not hold it.
    """
    make = partial(type(model).from_config, model.config, **depths)
    with model.device:
        return repeating(make, dict(model.named_parameters()), shared=shared).to(model.device)


def repeating(make: Callable[[], Any], weights: Mapping[str, Tensor], *, shared: bool) -> Any:
    """Makes a model whose blocks take these few blocks' weights in turn, each in its own dtype."""
    alike = defaultdict(list)
    for name, weight in weights.items():
        alike[_without_indices(name), weight.shape].append(weight.detach())
    sources = {key: cycle(each) for key, each in alike.items()}
    with init_empty_weights(include_buffers=False):
        deep = make()
    state = {n: next(sources[_without_indices(n), x.shape]) for n, x in deep.named_parameters()}
    state = state if shared else {name: weight.clone() for name, weight in state.items()}
    deep.load_state_dict(state, strict=False, assign=True)
    return deep.eval().requires_grad_(False)


def add_lora(model: Any) -> None:
    """Adds one to every linear of the blocks. Neither of its matrices is zero."""
    inside = {module for _, block in blocks_in(model) for module in block.modules()}
    names = [name for name, m in model.named_modules() if m in inside and type(m) is nn.Linear]
    config = LoraConfig(
        r=LORA_RANK, lora_alpha=LORA_RANK, target_modules=names, init_lora_weights=False
    )
    inject_adapter_in_model(config, model)


def twin(model: Any) -> Any:
    """Copies a model's modules, and shares its weights."""
    weights = (*model.parameters(), *model.buffers())
    return copy.deepcopy(model, {id(weight): weight for weight in weights})


def patched(model: Any) -> Any:
    """Returns a twin with the default patch."""
    made = twin(model)
    samebits.patch(made)
    return made


def compiled(model: Any, backend: str, dynamic: bool | None) -> Any:
    """Returns a twin with each block compiled."""
    made = twin(model)
    for _, block in blocks_in(made):
        block.compile(backend=backend, dynamic=dynamic)
    return made


def _without_indices(name: str) -> str:
    """Drops the first index, which is the block's."""
    return re.sub(r"\.\d+\.", ".", name, count=1)
