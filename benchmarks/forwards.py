"""The rows of one denoiser: a forward, or a checkpointed training step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from samebits.support.nested import leaves
from samebits.verify.outcome import Skip, needing_memory, summary

from . import inputs, models
from .race import Call, Settings, race
from .results import COMPILED, PATCHED, REPLAYED, STOCK, Figures

# Under torch 2.11, cuDNN's backward faults in stock Flux.1, which would end the whole sweep.
_BUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Forward:
    has_lora: bool
    trains: bool
    is_large: bool
    is_padded: bool

    @property
    def words(self) -> tuple[str, ...]:
        return (
            "large" if self.is_large else "small",
            "padded" if self.is_padded else "single",
            "lora" if self.has_lora else "plain",
            "training" if self.trains else "inference",
        )

    def run(self, denoiser: models.Denoiser, settings: Settings) -> dict[str, Figures]:
        """Times it. The model keeps the LoRA that it gets, so the rows with one must come last."""
        model, given = denoiser.model, self.inputs_for(denoiser)
        if self.has_lora and not hasattr(model, "peft_config"):
            models.add_lora(model)
        for name, weight in model.named_parameters():
            weight.requires_grad_(self.trains and (not self.has_lora or ".lora_" in name))
        call = partial(step if self.trains else forward, given=given)
        patched = models.patched(model)
        makers: dict[str, Callable[[], Call]] = {
            STOCK: lambda: call(models.twin(model)),
            PATCHED: lambda: call(patched),
            COMPILED: lambda: call(models.compiled(model, settings.backend, dynamic=False)),
        }
        if settings.device.type == "cuda" and not self.trains:
            makers[REPLAYED] = lambda: replayed(call(patched))
        with attention_for(trains=self.trains):
            return race(makers, settings)

    def inputs_for(self, denoiser: models.Denoiser) -> inputs.Inputs:
        """Derives them from the case's. The row is skipped if the stock model refuses those."""
        given, batch = denoiser.inputs, denoiser.batch
        if batch is None and self.is_padded:
            raise Skip("its model.toml does not say which inputs have the samples")
        try:
            with needing_memory():
                given = given if self.is_large else inputs.smaller(given)
                given = inputs.one_sample(given, batch) if batch else given
                given = inputs.padded_pair(given, batch) if batch and self.is_padded else given
                forward(denoiser.model, given)()
        except (RuntimeError, ValueError, LookupError) as error:
            raise Skip(f"the sweep cannot make such inputs for it: {summary(error)}") from None
        return given


def rows() -> Iterator[Forward]:
    return (Forward(*flags) for flags in product((False, True), repeat=4))


def attention_for(*, trains: bool) -> AbstractContextManager[object]:
    return sdpa_kernel(_BUT_CUDNN) if trains else nullcontext()


def forward(model: Any, given: inputs.Inputs) -> Call:
    return torch.no_grad()(partial(model, **given, return_dict=False))


def step(model: Any, given: inputs.Inputs) -> Call:
    """Makes a call that computes each trained weight's gradient, and returns the outputs."""
    model.train().enable_gradient_checkpointing()
    trained = [weight for weight in model.parameters() if weight.requires_grad]

    def run() -> list[Tensor]:
        returned = model(**given, return_dict=False)
        outputs = [x for _, x in leaves(returned) if isinstance(x, Tensor)]
        losses = [x.float().square().mean() for x in outputs if x.requires_grad]
        torch.autograd.grad(losses, trained, allow_unused=True)
        return [x.detach() for x in outputs]

    return run


def replayed(call: Call) -> Call:
    """Captures a call in a CUDA graph.

    A capture that fails can leave CUDA unusable. So first a plain call raises at any wait.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()  # A library may set things up for each stream.
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph, stream=stream):
            outputs = call()

    def replay() -> object:
        graph.replay()
        return outputs

    return replay
