"""What linear is timed on. The card's power limit sets the pace, so calls run back to back."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from samebits.bench import Benchmark, Workload

from .spec import Shape, case, eager


def product_alone(input: Tensor, weight: Tensor, bias: Tensor | None = None, **_: Any) -> Tensor:
    return functional.linear(input, weight, bias)


def workload(shape: Shape, steps: str = "bias", *, headline: bool = False) -> Workload:
    samples, positions, outputs, inputs = shape
    rows, is_plain = samples * positions, steps in ("", "bias")
    name = f"{rows} x {outputs} x {inputs}" + f", {steps}" * (not is_plain)
    return Workload(
        function="linear",
        case=case(name, shape, steps=steps, full=True),
        eager=eager,
        bytes_moved=2 * (rows * inputs + outputs * inputs + rows * outputs),
        ceiling=None,
        clock="wall",
        yardsticks={} if is_plain else {"F.linear alone": product_alone},
        tolerance=0.05,
        compiled=False,
        repetitions=9,
        shape={"positions": rows},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload((1, 4096, 3072, 3072)),
        workload((1, 4096, 12288, 3072)),
        workload((1, 4608, 3072, 15360)),
        workload((1, 6144, 4096, 4096)),
        workload((1, 32760, 1536, 1536)),
        workload((1, 32760, 5120, 13824)),
        workload((1, 4096, 12288, 3072), "bias gelu_tanh", headline=True),
        workload((1, 32760, 8960, 1536), "bias gelu_tanh"),
        workload((1, 4096, 18432, 3072), "silu halves"),
        workload((1, 4608, 3072, 15360), "bias gate residual"),
        workload((1, 4608, 3072, 3072), "bias down up"),
    ],
    cpu=[workload((1, 64, 256, 256), "bias gelu_tanh", headline=True)],
)
