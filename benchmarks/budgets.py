"""Times a family's denoiser at its real depth within budgets of memory.

    python -m benchmarks.budgets qwen-image 22GB 14GB 10GB

A time is the mean step of a request with a new prompt, so it includes making the tables.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import diffusers
import torch
from torch import Tensor

import samebits
from samebits.bench.timing import wall_ms
from samebits.loading import open_registry
from samebits.placing.sizes import format_size, parse_size

from . import forwards, models
from .race import compared, outputs_of

_PROMPTS = ("encoder_hidden_states", "pooled_projections")


class Loop:
    """As much of a pipeline as there is around a denoiser. Any step may be a training step."""

    def __init__(self, denoiser: models.Denoiser, steps: int, trains: bool) -> None:
        self.components = {"transformer": denoiser.model}
        self.scheduler: Any = diffusers.FlowMatchEulerDiscreteScheduler()
        self._inputs, self._steps = denoiser.inputs, steps
        self._call_of = forwards.step if trains else forwards.forward

    def __call__(self, prompt: int) -> list[object]:
        """Returns the last step's outputs. Each number stands for another prompt."""
        given = {
            name: x.roll(prompt, -1) if name in _PROMPTS else x for name, x in self._inputs.items()
        }
        name = "timestep" if "timestep" in given else "t"
        like: Tensor = given[name]
        unit = 1000 if like.max() <= 1 else 1
        self.scheduler.set_timesteps(self._steps, device=like.device)
        for timestep in self.scheduler.timesteps:
            given[name] = (timestep.expand(like.shape).to(like.dtype) / unit).to(like.dtype)
            outputs = self._call_of(self.components["transformer"], given)()
        return [outputs]


@contextmanager
def limited_to(size: int | None, device: torch.device) -> Iterator[Callable[[], str]]:
    """Makes torch refuse to reserve more. It yields a function that writes the peak so far."""
    if device.type != "cuda":
        yield lambda: "-"
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(min((size or total) / total, 1.0))
    try:
        yield lambda: format_size(torch.cuda.max_memory_reserved())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def rows(options: argparse.Namespace, device: torch.device) -> Iterator[list[str]]:
    op = models.families(open_registry(None))[options.family]
    denoiser = models.build(op, device, tiny=options.tiny or device.type == "cpu")
    model = denoiser.model
    if options.train:
        models.add_lora(model)
    row = forwards.Forward(options.train, options.train, is_large=True, is_padded=False)
    loop = Loop(replace(denoiser, inputs=row.inputs_for(denoiser)), options.steps, options.train)
    expected = outputs_of(loop(1))

    def timed() -> list[str]:
        loop(0)
        returned: list[object] = []
        ms = wall_ms(lambda: returned.extend(loop(1)), device) / options.steps
        return [
            f"{ms:.1f}",
            f"{compared(ms, None, outputs_of(returned), expected).differing_bytes}",
        ]

    for name, change in (("Stock", lambda: None), ("Patched", partial(samebits.patch, model))):
        change()
        with limited_to(None, device) as peak:
            yield [name, *timed(), peak()]
    model.cpu()
    for budget in options.budgets:
        with limited_to(parse_size(budget), device) as peak:
            start = time.perf_counter()
            placement = samebits.place(loop, max_memory=budget, device=device)
            seconds = f"{time.perf_counter() - start:.1f}"
            figures = timed()
            sizes = map(format_size, (placement.device_bytes, placement.host_bytes))
            yield [f"Placed in {budget}", *figures, peak(), *sizes, seconds]
        samebits.unplace(loop)
    if options.offloaded:
        samebits.unpatch(model)
        model.enable_group_offload(
            device, offload_type="leaf_level", use_stream=device.type != "cpu"
        )
        with limited_to(None, device) as peak:
            yield ["diffusers' leaf offloading", *timed(), peak()]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.budgets",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("family", choices=list(models.families(open_registry(None))))
    add("budgets", nargs="+", metavar="BUDGET")
    add("--steps", type=int, default=20, choices=range(1, 101), metavar="N", help="in a request")
    add("--train", action="store_true", help="time a LoRA's checkpointed step")
    add("--offloaded", action="store_true", help="also time diffusers' fastest offloading")
    add("--tiny", action="store_true", help="use a tiny model, as it always does with no GPU")
    options = parser.parse_args(arguments)
    head = ["", "ms a step", "Bytes that differ", "Peak reserved"]
    head += ["Weights on the device", "On the host", "Seconds in place"]
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    device, is_wrong = torch.device("cuda" if torch.cuda.is_available() else "cpu"), False
    try:
        list(map(parse_size, options.budgets))
        with forwards.attention_for(trains=options.train):
            for cells in rows(options, device):
                print(f"| {' | '.join(cells + [''] * (len(head) - len(cells)))} |", flush=True)
                is_wrong |= cells[2] != "0"
    except samebits.SamebitsError as error:
        parser.error(str(error))
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
