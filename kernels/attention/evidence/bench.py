"""What attention is timed on. Eager is torch's own function, by default with cuDNN."""

import importlib
import importlib.util
from typing import Any

from torch import Tensor

from samebits.bench import Benchmark, Workload
from samebits.spec import Implementation

from .spec import FLASH, SDPA, Shape, case, stock

FLASH_3 = "flash_attn_interface"


def flash_3(deterministic: bool) -> Implementation:
    def call(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Any:
        rows_first = (x.transpose(1, 2) for x in (q, k, v))
        function = importlib.import_module(FLASH_3).flash_attn_func
        return function(*rows_first, deterministic=deterministic).transpose(1, 2)

    return call


def workload(
    shape: Shape,
    mask: str = "no mask",
    *,
    group: int = 1,
    as_flash: bool = False,
    backward: bool = False,
    headline: bool = False,
) -> Workload:
    batch, heads, queries, keys = shape
    name = f"{'backward' if backward else 'forward'}, {heads}"
    name += f" over {heads // group}" * (group > 1) + f" x {queries}"
    name += f" x {keys}" * (keys != queries) + f", {mask}" * (mask != "no mask")
    name += ", the flash backend" * as_flash
    yardsticks = {}
    if mask == "no mask" and importlib.util.find_spec(FLASH_3):
        yardsticks = {"FlashAttention-3": flash_3(False)}
        yardsticks |= {"FlashAttention-3, deterministic": flash_3(True)} if backward else {}
    options = FLASH if as_flash else {"repeatable": True}
    return Workload(
        function=SDPA.name if as_flash else "attention",
        case=case(
            name, shape, mask, group=group, options=options, differentiable=backward, full=True
        ),
        eager=SDPA.reference if as_flash else stock,
        bytes_moved=(4 if backward else 2) * batch * heads * (queries + keys // group) * 128 * 2,
        ceiling=None,
        gradients=["q", "k", "v"] if backward else [],
        yardsticks=yardsticks,
        tolerance=0.01,
        compiled=False,
        repetitions=9 if queries * keys > 2**27 else 25,
        shape={"positions": queries, "heads": heads},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload((1, 24, 4608, 4608)),
        workload((1, 56, 4097, 4097)),
        workload((1, 56, 16384, 16384)),
        workload((1, 40, 32760, 32760), headline=True),
        workload((1, 56, 42836, 42836)),
        workload((1, 12, 32760, 512)),
        workload((1, 32, 6144, 1024), "padded keys"),
        workload((1, 24, 4096, 4096), "a random mask"),
        workload((1, 24, 4096, 4096), "a band"),
        workload((1, 32, 8192, 8192), "causal", group=4),
        workload((1, 32, 8192, 8192), "causal", group=4, as_flash=True),
        workload((1, 24, 4608, 4608), as_flash=True),
        workload((1, 40, 32760, 32760), as_flash=True),
        workload((1, 56, 4097, 4097), backward=True),
        workload((1, 56, 32768, 32768), backward=True, headline=True),
    ],
    cpu=[workload((1, 2, 700, 700))],
)
