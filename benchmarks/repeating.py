"""The weights of a few blocks on the host, from which a model of real depth is quick to make."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .models import repeating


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
                scales = 0.5 + torch.rand(len(weight), 1, generator=generator, device="cpu")
                weight = weight * scales.to(weight)
            weights[name] = weight.cpu()
        return cls(weights, make)

    def shared(self, device: torch.device, *, pinned: bool = False) -> Any:
        """Returns the deep model, whose blocks share their memory."""
        there = {
            name: x.pin_memory() if pinned else x.to(device) for name, x in self.weights.items()
        }
        return repeating(self.make, there, shared=True).to(device)

    def whole(self) -> Any:
        """Returns it on the host, with memory of its own for each weight."""
        return repeating(self.make, self.weights, shared=False)
