"""Times a family's denoiser at its real depth within budgets of memory.

    python -m benchmarks.budgets qwen-image 22GB 14GB 10GB

A time is the mean step of a request with a new prompt, so it includes making the tables.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import diffusers
import psutil  # type: ignore[import-untyped]
import torch
from diffusers.hooks.group_offloading import apply_group_offloading
from torch import Tensor

import samebits
from samebits.bench.table import markdown, markdown_row
from samebits.bench.timing import wall_ms
from samebits.loading import open_registry
from samebits.placing.sizes import format_size, parse_size
from samebits.verify.outcome import Skip

from . import forwards, models, repeating, whole
from .race import Outputs, compared, outputs_of

_PROMPTS = ("encoder_hidden_states", "pooled_projections")
_HOST = torch.device("cpu")
_WARM_UP_STEPS = 4

Ask = Callable[[int, int], object]  # Runs a request with a prompt's number, for so many steps.
Row = dict[str, str]


class Loop:
    """As much of a pipeline as there is around a denoiser. Any step may be a training step."""

    def __init__(self, model: Any, inputs: Mapping[str, Any], steps: int, trains: bool) -> None:
        self.components = {"transformer": model}
        self.scheduler: Any = diffusers.FlowMatchEulerDiscreteScheduler()
        self._inputs, self._steps = inputs, steps
        self._call_of = forwards.step if trains else forwards.forward

    def __call__(self, prompt: int, stop: int) -> list[object]:
        """Returns the outputs of the steps before `stop`."""
        given = {
            name: x.roll(prompt, -1) if name in _PROMPTS else x for name, x in self._inputs.items()
        }
        name = "timestep" if "timestep" in given else "t"
        like: Tensor = given[name]
        unit = 1000 if like.max() <= 1 else 1
        self.scheduler.set_timesteps(self._steps, device=like.device)
        outputs = []
        for timestep in self.scheduler.timesteps[:stop]:
            given[name] = (timestep.expand(like.shape).to(like.dtype) / unit).to(like.dtype)
            outputs.append(self._call_of(self.components["transformer"], given)())
        return outputs


class Trial:
    """Makes the model anew for each row, and compares its outputs with those of the first."""

    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self.options, self.device = options, device
        self._tiny = options.tiny or device.type == "cpu"
        op = models.families(open_registry(None))[options.family]
        shallow, depths = models.shallow(op, device, options.case, tiny=self._tiny)
        few = shallow.model
        pattern = repeating.Pattern.of(few, partial(type(few).from_config, few.config, **depths))
        shape = forwards.Forward(False, False, is_large=not options.small, is_padded=False)
        self._inputs = shape.inputs_for(shallow)
        self._patterns = {"transformer": pattern}
        if options.whole:
            self._patterns = whole.patterns(pattern, device, tiny=self._tiny)
        self._expected: Outputs = {}

    def unplaced(self) -> Iterator[Row]:
        pipeline, ask = self.made(lambda pattern: pattern.shared(self.device))
        weights = {"Weights on the device": format_size(_size_of(pipeline))}
        yield {"": "Stock", **self.timed(ask), **weights}
        samebits.patch(pipeline)
        yield {"": "Patched", **self.timed(ask), **weights}

    def placed(self, budget: str) -> Row:
        with limited_to(parse_size(budget), self.device) as peak:
            before, is_shared = psutil.Process().memory_info().rss, self.options.shared
            pipeline, ask = self.made(lambda p: p.shared(_HOST) if is_shared else p.whole())
            start = time.perf_counter()
            placement = samebits.place(pipeline, max_memory=budget, device=self.device)
            seconds = time.perf_counter() - start
            samebits.patch(pipeline)
            row = {"": f"Placed in {budget}", **self.timed(ask), "Peak reserved": peak()}
        row["Weights on the device"] = format_size(placement.device_bytes)
        row["Streamed in each step"] = format_size(placement.streamed_bytes)
        if not is_shared:
            row["Host memory"] = format_size(max(psutil.Process().memory_info().rss - before, 0))
            row["Seconds in place"] = f"{seconds:.1f}"
        if self.device.type == "cuda":
            beyond = max(_size_of(pipeline, ["transformer"]) - parse_size(budget), 0)
            row["ms of the link, uncoded"] = f"{beyond * _link_ms_per_byte(self.device):.0f}"
        return row

    def offloaded(self) -> Row:
        is_gpu = self.device.type == "cuda"
        pipeline, ask = self.made(lambda pattern: pattern.shared(_HOST, pinned=is_gpu))
        for model in _models_of(pipeline).values():
            apply_group_offloading(model, self.device, offload_type="leaf_level", use_stream=is_gpu)
        return {"": "diffusers' leaf offloading", **self.timed(ask)}

    def made(self, make: Callable[[repeating.Pattern], Any]) -> tuple[Any, Ask]:
        options, parts = self.options, {name: make(each) for name, each in self._patterns.items()}
        if options.whole:
            return whole.requests(parts, self.device, options.steps, tiny=self._tiny)
        if options.train:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                models.add_lora(parts["transformer"])
        loop = Loop(parts["transformer"], self._inputs, options.steps, options.train)
        return loop, loop

    def timed(self, ask: Ask) -> Row:
        ask(0, _WARM_UP_STEPS)
        returned: list[object] = []
        steps = self.options.steps
        ms = wall_ms(lambda: returned.append(ask(1, steps)), self.device) / steps
        outputs = outputs_of(returned)
        self._expected = self._expected or outputs
        differing = compared(ms, None, outputs, self._expected).differing_bytes
        return {"ms a step": f"{ms:.1f}", "Bytes that differ": f"{differing}"}

    def rows(self) -> Iterator[Row]:
        yield from self.unplaced()
        yield from map(self.placed, self.options.budgets)
        if self.options.offloaded:
            yield self.offloaded()


@contextmanager
def limited_to(size: int, device: torch.device) -> Iterator[Callable[[], str]]:
    """Makes torch refuse to reserve more. It yields a function that writes the peak so far."""
    gc.collect()
    if device.type != "cuda":
        yield lambda: ""
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(min(size / torch.cuda.mem_get_info()[1], 1.0))
    try:
        yield lambda: format_size(torch.cuda.max_memory_reserved())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def _models_of(pipeline: Any) -> dict[str, Any]:
    return {name: m for name, m in pipeline.components.items() if isinstance(m, torch.nn.Module)}


def _size_of(pipeline: Any, names: Sequence[str] = ()) -> int:
    found = _models_of(pipeline)
    return sum(each.nbytes for name in names or found for each in found[name].parameters())


def _link_ms_per_byte(device: torch.device) -> float:
    source = torch.empty(2**28, dtype=torch.uint8, pin_memory=True)
    copy = partial(source.to(device).copy_, source, non_blocking=True)
    return wall_ms(copy, device, loop=8) / source.nbytes


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        "python -m benchmarks.budgets",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, flag = made.add_argument, partial(made.add_argument, action="store_true")
    add("family", choices=list(models.families(open_registry(None))))
    add("budgets", nargs="*", metavar="BUDGET")
    add("--case", help="of the family's spec. By default the sweep's")
    add("--steps", type=int, default=20, choices=range(1, 101), metavar="N", help="in a request")
    flag("--small", help="halve the picture's height and width")
    flag("--offloaded", help="also time diffusers' fastest offloading")
    flag("--shared", help="let the blocks share their memory on the host until they are placed")
    flag("--tiny", help="use a tiny model, as it always does with no GPU")
    kind = partial(made.add_mutually_exclusive_group().add_argument, action="store_true")
    kind("--train", help="time a LoRA's checkpointed step")
    kind("--whole", help=f"with {whole.FAMILY}, time its pipeline from a prompt to pixels")
    return made


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if options.whole and options.family != whole.FAMILY:
        parser().error(f"--whole needs the family {whole.FAMILY}")
    head = ["", "ms a step", "Bytes that differ", "Peak reserved", "Weights on the device"]
    head += ["Streamed in each step", "ms of the link, uncoded", "Host memory", "Seconds in place"]
    device, is_wrong = torch.device("cuda" if torch.cuda.is_available() else "cpu"), False
    try:
        list(map(parse_size, options.budgets))
        trial = Trial(options, device)
        print(markdown(head))
        with forwards.attention_for(trains=options.train):
            for row in trial.rows():
                print(markdown_row(row.get(name, "") for name in head), flush=True)
                is_wrong |= row["Bytes that differ"] != "0"
    except (samebits.SamebitsError, Skip) as error:
        parser().error(str(error))
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
