"""What temporal-attention is timed on. With a policy, eager is a call per frame."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

from samebits.bench import Benchmark, Workload
from samebits.spec import Implementation

from .spec import BLOCK, POLICIES, PORTABLE, SIZE, case, stock, with_full_mask

HEADS = 56
KITCHEN = Version("0.2.44")


def unbiased(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return sdpa(q, k, v)


def flash(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Tensor:
    """It has no Hopper instructions, like the portable kernels."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return sdpa(q, k, v)


def deterministic_mode(q: Tensor, k: Tensor, v: Tensor, policy: None) -> Tensor:
    """The mode is switched on for the forward, and again while autograd runs its backward."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        out = sdpa(q, k, v)
    finally:
        torch.use_deterministic_algorithms(before)
    assert out.grad_fn
    out.grad_fn.register_prehook(lambda _: torch.use_deterministic_algorithms(True))
    out.grad_fn.register_hook(lambda *_: torch.use_deterministic_algorithms(before))
    return out


@cache
def _table(name: str, rows: int) -> Tensor:
    """By target frame and key."""
    return POLICIES[name].by_frame(torch.empty(rows, 0, device="cuda"))


def partitions(q: Tensor, k: Tensor, v: Tensor, policy: str) -> Tensor:
    """Unbiased attention to each source frame, and to the other keys, merged by log-sum-exp."""
    p, bias = POLICIES[policy], _table(policy, q.shape[2])

    def attend(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        found = torch.ops.aten._scaled_dot_product_cudnn_attention(q, k, v, None, True)
        return found[0], found[1].view(*q.shape[:3], 1)

    outside = (torch.cat([x[:, :, : p.source_start], x[:, :, p.source_stop :]], 2) for x in (k, v))
    out, lse = attend(*outside)
    out = out.float()
    for first in range(p.source_start, p.source_stop, p.source_frame_rows):
        part, part_lse = attend(*(x[:, :, first : first + p.source_frame_rows] for x in (k, v)))
        offsets = bias[:, first, None].repeat_interleave(p.target_frame_rows, dim=0)
        part_lse[:, :, p.target_start : p.target_stop] += offsets
        merged = torch.logaddexp(lse, part_lse)
        out.mul_((lse - merged).exp()).addcmul_(part, (part_lse - merged).exp())
        lse = merged
    return out.to(q.dtype)


@cache
def _flex(name: str, rows: int) -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import flex_attention

    p, row = POLICIES[name], torch.arange(rows, device="cuda")
    times = torch.tensor(p.frame_times, device="cuda")

    def by_row(start: int, stop: int, frame_rows: int) -> tuple[Tensor, Tensor]:
        """Each row's time, and 1 if it is in one of the frames."""
        frame = ((row - start) // frame_rows).clamp(0, len(times) - 1)
        return times[frame], ((start <= row) & (row < stop)).float()

    t, is_target = by_row(p.target_start, p.target_stop, p.target_frame_rows)
    s, is_source = by_row(p.source_start, p.source_stop, p.source_frame_rows)

    def biased(score: Tensor, batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        """By the formula, since a lookup for each score is several times slower."""
        excess = ((t[i] - s[j]).abs() - p.window).relu()
        penalty = (p.strength / p.falloff**2 * excess * excess).clamp(max=p.cap)
        return score - is_target[i] * is_source[j] * penalty

    return torch.compile(lambda q, k, v: flex_attention(q, k, v, biased), dynamic=False)


def flex(q: Tensor, k: Tensor, v: Tensor, policy: str) -> Any:
    return _flex(policy, q.shape[2])(q, k, v)


@cache
def _kitchen() -> Any:
    kitchen = importlib.import_module("comfy_kitchen")
    kitchen.registry.set_priority(["cuda"])  # Otherwise it may fall back without a word.
    return kitchen


def kitchen_int8(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Any:
    return _kitchen().int8_attention(q, k, v)


def kitchen_sol(q: Tensor, k: Tensor, v: Tensor, policy: str) -> Any:
    """With the sinks that the policy gives ours."""
    sinks = [0, -(-POLICIES[policy].target_start // BLOCK)]
    return _kitchen().sol_attn(*(x.transpose(1, 2) for x in (q, k, v)), tau=1.3, sink_blocks=sinks)


def kitchen(peer: Implementation) -> dict[str, Implementation]:
    """An earlier release would make the peer look slower than it is."""
    if not importlib.util.find_spec("comfy_kitchen"):
        return {}
    release = importlib.metadata.version("comfy-kitchen")
    return {f"comfy-kitchen {release}, no bias": peer} if Version(release) >= KITCHEN else {}


def workload(
    function: str,
    policy: str | None,
    rows: int,
    yardsticks: dict[str, Implementation],
    *,
    backward: bool = False,
    heads: int = HEADS,
    portable: bool = False,
) -> Workload:
    name = ("backward" if backward else function) + f", N={rows}" + ", policy" * bool(policy)
    name, options = (f"{name}, portable", PORTABLE) if portable else (name, None)
    return Workload(
        function=function,
        case=case(name, (1, heads, rows), policy, options=options, gradients=backward, full=True),
        eager=with_full_mask(stock) if function == "sol_attention" else stock,
        bytes_moved=(8 if backward else 4) * heads * rows * SIZE * 2,
        ceiling=None,
        gradients=["q", "k", "v"] if backward else [],
        yardsticks=yardsticks,
        tolerance=0.01,
        compiled=False,
        repetitions=9,
        shape={"positions": rows, "heads": heads},
        headline=not (backward and policy) and not portable,
    )


CUDNN: dict[str, Implementation] = {"cuDNN, no bias": unbiased}
OTHER_WAYS: dict[str, Implementation] = {
    "log-sum-exp partitions": partitions,
    "FlexAttention": flex,
}

BENCHMARK = Benchmark(
    cuda=[
        workload("attention", "42836", 42836, CUDNN | OTHER_WAYS),
        workload("int8_attention", "42836", 42836, CUDNN),
        workload("fast_int8_attention", "42836", 42836, CUDNN),
        workload("attention", "42836", 42836, CUDNN | {"flash, no bias": flash}, portable=True),
        workload("int8_attention", "42836", 42836, CUDNN | kitchen(kitchen_int8), portable=True),
        workload("fast_int8_attention", "42836", 42836, CUDNN, portable=True),
        workload("sol_attention", "42836", 42836, CUDNN | kitchen(kitchen_sol)),
        workload(
            "attention",
            None,
            32768,
            CUDNN | {"deterministic mode": deterministic_mode},
            backward=True,
        ),
        workload("attention", "32768", 32768, CUDNN, backward=True),
    ],
    cpu=[workload("attention", "H3 times", 700, {}, heads=2)],
)
