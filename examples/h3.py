"""One MiniMax-H3 block with random weights: stock, under torch.compile, patched, and repeatable.

    python examples/h3.py [--positions 4097 32768]

On a GPU the block has its real width; on a CPU it is tiny. All are timed in turns.
"""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from diffusers.models.transformers import transformer_minimax_h3 as h3
from torch import Tensor, nn

import samebits
from samebits.bench import timing

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
HIDDEN, HEADS, FFN, TIME = (5376, 56, 14336, 2688) if ON_GPU else (256, 2, 512, 64)


def inputs(positions: int) -> tuple[Any, ...]:
    hidden_states = torch.randn(1, positions, HIDDEN, dtype=torch.bfloat16, requires_grad=True)
    place = torch.arange(positions)
    indices = 8 * (place < positions // 10) - 4 * (place < positions // 50)  # Text, audio, video.
    rotary = h3.MiniMaxH3RotaryPosEmbed()(torch.randint(64, (positions, 3)))
    return hidden_states, torch.randn(3, TIME), indices, rotary


def forward(block: Any, arguments: tuple[Any, ...]) -> Any:
    with torch.no_grad():
        return block(*arguments)


def step(block: Any, arguments: tuple[Any, ...], grad: Tensor) -> Any:
    return torch.autograd.grad(block(*arguments), [arguments[0], *block.parameters()], grad)


def traced(block: Any, call: Callable[[], object]) -> object:
    with samebits.trace(block) as run:
        call()
    return run.trace


def peak_gb(call: Callable[[], object]) -> float:
    """What the call holds at most, beyond the weights and inputs."""
    if not ON_GPU:
        return torch.nan
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e9


def first_call(block: Any, positions: int) -> None:
    """Most of this time is for building and checking, unless samebits' cache has the results."""
    with DEVICE:
        arguments = inputs(positions)
    start = time.perf_counter()
    report = samebits.patch(block)
    forward(block, arguments).cpu()
    print(f"{report}\nThe first patch and forward took {time.perf_counter() - start:.1f} s")


def compare(blocks: dict[str, Any], positions: int) -> None:
    with DEVICE:
        arguments = inputs(positions)
    grad = torch.randn_like(arguments[0])
    forwards = {name: partial(forward, block, arguments) for name, block in blocks.items()}
    steps = {name: partial(step, block, arguments, grad) for name, block in blocks.items()}
    times = (
        partial(timing.device_times, reps=9)
        if ON_GPU
        else partial(timing.wall_times, device=DEVICE)
    )
    forward_ms, step_ms = times(forwards), times(steps)
    expected = forwards["stock"]().view(torch.uint8)

    print(f"\nS = {positions:<10} forward ms   step ms   step GB   bytes that differ")
    for name in blocks:
        differ = int((forwards[name]().view(torch.uint8) != expected).sum())
        figures = (
            f"{forward_ms[name].p50:10.2f}{step_ms[name].p50:10.2f}{peak_gb(steps[name]):10.2f}"
        )
        print(f"{name:<15}{figures}   {differ} of {expected.numel()}")
    patched = forwards["samebits"]
    ms = times({"plain": patched, "traced": partial(traced, blocks["samebits"], patched)})
    print(f"Tracing makes samebits' forward {ms['traced'].p50 / ms['plain'].p50 - 1:.1%} slower")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--positions", type=int, nargs="+", default=[4097, 32768] if ON_GPU else [512]
    )
    sizes = parser.parse_args().positions

    torch.manual_seed(0)
    with DEVICE:
        stock: nn.Module = h3.MiniMaxH3TransformerBlock(HIDDEN, HEADS, 128, FFN, TIME, 1e-5, 1e-5)
    patched = copy.deepcopy(stock.bfloat16())
    first_call(patched, sizes[0])
    repeatable = copy.deepcopy(stock)
    samebits.patch(repeatable, repeatable=True)
    compiled = torch.compile(stock, fullgraph=True, dynamic=False)
    blocks = {"stock": stock, "torch.compile": compiled, "samebits": patched}
    for positions in sizes:
        compare(blocks | {"repeatable": repeatable}, positions)


if __name__ == "__main__":
    main()
