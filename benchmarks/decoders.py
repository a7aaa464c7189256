"""Times the autoencoders: stock, compiled and patched, with their peak memory.

    python -m benchmarks.decoders [ROWS ...]

ROWS are as in the sweep. Each row is a case of real size in its package's spec.
"""

import argparse
import gc
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from samebits.bench.table import markdown, markdown_row
from samebits.errors import SamebitsError
from samebits.loading import open_registry
from samebits.patching.binding import binding_of
from samebits.spec import Case, Draw
from samebits.spec_parts.autoencoders import channels_last
from samebits.support.console import progress
from samebits.support.torch_private import lift_recompile_limit

from . import models
from .race import Call, Settings, race
from .results import COMPILED, PATCHED, STOCK, Figures, shown
from .sweep import picked

_MASK = "prepare_causal_attention_mask"  # HunyuanVideo's loop over rows takes too long to trace.
_HEAD = (
    *("Row", "Stock, ms", "Compiled", "Patched", "Patched over stock", "Bytes that differ"),
    *("Peak GB: stock", "Patched", "Patched over stock"),
)


def cases(*, tiny: bool) -> Iterator[tuple[str, Case]]:
    """Yields each with the name of its row. Of the tiny ones it takes each package's first."""
    for op in open_registry(None).select(None):
        if op.entry.model and op.entry.model.role == "decoder":
            every = op.spec.function("layers").cases
            for case in every[:1] if tiny else (each for each in every if each.full):
                yield f"{op.name}/{case.name}", case


def row(name: str, case: Case, settings: Settings, *, only_cudnn: bool) -> tuple[list[str], bool]:
    """Returns its cells, and whether the patch kept the bytes. A peak leaves out the weights."""
    values = case.make(Draw("sweep", settings.device, portable=False))
    coder, x = values["setting"].model, values["x"]

    def stock() -> Call:
        return partial(coder, x=x)

    def patched() -> Call:
        twin = models.patched(coder)
        if only_cudnn:
            _without_the_kernel(twin)
        return partial(twin, x=x)

    def compiled() -> Call:
        own = case.make(Draw("sweep", settings.device, portable=False))["setting"].model
        channels_last(own)
        for module in own.modules():
            if hasattr(module, _MASK):
                setattr(module, _MASK, torch.compiler.disable(getattr(module, _MASK)))
        getattr(own.model, f"{own.method}r").compile(backend=settings.backend, dynamic=False)
        copied.append(sum(weight.nbytes for weight in own.parameters()))
        return partial(own, x=x)

    copied: list[int] = []
    held = torch.cuda.memory_allocated() if x.is_cuda else 0
    figures = race({STOCK: stock, PATCHED: patched, COMPILED: compiled}, settings)
    theirs, ours, peer = figures[STOCK], figures[PATCHED], figures.get(COMPILED, Figures())
    if peer.missing:
        progress(f"{name} could not be compiled: {peer.missing}")
    peaks = [
        each.peak_bytes and (each.peak_bytes - held - sum(copied)) / 1e9 for each in (theirs, ours)
    ]
    times = [shown(each.ms, ".1f") for each in (theirs, peer, ours)]
    cells = [name, *times, _ratio(theirs.ms, ours.ms), f"{ours.differing_bytes:,}"]
    return [
        *cells,
        *(shown(each, ".2f") for each in peaks),
        _ratio(*peaks),
    ], not ours.differing_bytes


def _without_the_kernel(model: Any) -> None:
    for binding in filter(None, map(binding_of, model.modules())):
        binding.call.ops["convolution"]._ways.KERNEL_CAPABILITIES.clear()


def _ratio(theirs: float | None, ours: float | None) -> str:
    return shown(ours / theirs if ours and theirs else None, ".2f")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.decoders",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROWS", help="the rows to time; by default, all")
    add("--list", action="store_true", help="print the rows' names, and time nothing")
    add("--compiled", action="store_true", help="time torch.compile too, which takes minutes")
    add("--only-cudnn", action="store_true", help="convolve as on GPUs other than Hopper")
    options = parser.parse_args(arguments)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    without = () if options.compiled else (COMPILED,)
    settings = Settings(device, device.type == "cpu", "inductor", without, turns=3, turn_ms=100)
    every = dict(cases(tiny=settings.tiny))
    try:
        names = picked(list(every), options.rows) or set(every)
    except SamebitsError as error:
        parser.error(str(error))
    if options.list:
        print(*(name for name in every if name in names), sep="\n")
        return 0
    print(markdown(_HEAD))
    are_right = True
    for name in (name for name in every if name in names):
        gc.collect()
        cells, is_right = row(name, every[name], settings, only_cudnn=options.only_cudnn)
        print(markdown_row(cells), flush=True)
        are_right &= is_right
    return 0 if are_right else 1


if __name__ == "__main__":
    lift_recompile_limit()
    sys.exit(main())
