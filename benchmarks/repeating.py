"""Models of real depth whose blocks repeat the weights of a few, and so are quick to make.

Blocks that also share their memory compute the same bytes in the same time, since one block is far
larger than a GPU's cache. So stock can be timed on a card that could not hold the real model.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from torch import Tensor, nn

from samebits.packages.registry import Op
from samebits.spec import Draw
from samebits.verify.outcome import Skip

from . import models


@dataclass(frozen=True)
class Pattern:
    """The weights of a shallow model, on the host, and what makes the deep one."""

    weights: Mapping[str, Tensor]
    make: Callable[[], Any]

    @classmethod
    def of(cls, shallow: nn.Module, make: Callable[[], Any]) -> "Pattern":
        """Gives each row a scale of its own, as a trained matrix has. That costs a code bits."""
        weights, generator = {}, torch.Generator().manual_seed(0)
        for name, parameter in shallow.named_parameters():
            weight = parameter.detach()
            if weight.dim() == 2:
                scales = 0.5 + torch.rand(len(weight), 1, generator=generator)
                weight = weight * scales.to(weight)
            weights[name] = weight.cpu()
        return cls(weights, make)

    def shared(self, device: torch.device, *, pinned: bool = False) -> Any:
        """Returns the deep model, whose blocks share their memory."""
        there = {
            name: x.pin_memory() if pinned else x.to(device) for name, x in self.weights.items()
        }
        return self._filled(there, Tensor.detach).to(device)

    def whole(self) -> Any:
        """Returns it on the host, with memory of its own for each weight."""
        return self._filled(self.weights, Tensor.clone)

    def _filled(self, weights: Mapping[str, Tensor], take: Callable[[Tensor], Tensor]) -> Any:
        alike = defaultdict(list)
        for name, weight in weights.items():
            alike[_in_any_block(name), weight.shape].append(weight)
        sources = {key: cycle(each) for key, each in alike.items()}
        with init_empty_weights(include_buffers=False):
            deep = self.make()
        state = {
            n: take(next(sources[_in_any_block(n), x.shape])) for n, x in deep.named_parameters()
        }
        deep.load_state_dict(state, strict=False, assign=True)
        return deep.eval().requires_grad_(False)


def denoiser(
    op: Op, device: torch.device, name: str | None, *, tiny: bool
) -> tuple[Pattern, models.Denoiser]:
    """Returns a case of a family's spec, by default the sweep's, and its shallow model."""
    cases = [case for case in op.spec.function("layers").cases if case.full != tiny]
    usual, depths = (None, {}) if tiny else models.CHOSEN.get(op.name, (None, {}))
    case = next((each for each in cases if (name or usual) in (None, each.name)), None)
    if case is None:
        raise Skip(f"{op.name} has no case {name!r}; it has {', '.join(c.name for c in cases)}")
    values = dict(case.make(Draw("sweep", device, portable=False)))
    setting = values.pop("setting")
    model, fixed = setting.model, setting.fixed if hasattr(setting, "fixed") else setting.layout
    depths = {} if tiny else models.real_depths(model) | (depths if case.name == usual else {})
    pattern = Pattern.of(model, partial(type(model).from_config, model.config, **depths))
    assert op.entry.model
    batch = (op.entry.model.batches or {}).get(f"{type(model).__module__}:{type(model).__name__}")
    return pattern, models.Denoiser(case.name, model, {**values, **fixed}, batch)


def _in_any_block(name: str) -> str:
    return re.sub(r"\.\d+\.", ".", name, count=1)
