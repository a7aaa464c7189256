"""What linear is equal to, and the cases that show it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from samebits.spec import Arguments, Case, Claim, Control, Draw, Function, Implementation, Spec
from samebits.spec_parts.fused import BF16, FP16, FP32, per_row, refusals_of

Shape = tuple[int, int, int, int]  # Samples, positions, outputs and inputs.

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
}
SCALING = 0.7


def eager(input: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    """Computes the steps as diffusers' layers and peft write them."""
    y = functional.linear(input, weight, bias)
    if "down" in given:
        y = y + functional.linear(given["down"], given["up"]) * SCALING
    activate = ACTIVATIONS[given.get("activation")]
    if given.get("halves"):
        value, y = y.chunk(2, dim=-1)
        y = value * activate(y)
    elif "value_weight" in given:
        y = activate(y) * functional.linear(input, given["value_weight"])
    else:
        y = activate(y)
    residual: Tensor | None = given.get("residual")
    gate = given.get("gate")
    if residual is None or gate is None:
        return y if residual is None else residual + y
    table, choice = given.get("table"), given.get("choice")
    vectors: Callable[[Tensor], Tensor] = partial(per_row, table=table, choice=choice)
    if given.get("round_once"):
        return (residual.float() + vectors(gate.float()) * y).type_as(residual)
    return residual + vectors(gate) * y


def from_flat_arguments(linear: Implementation) -> Implementation:
    """Runs our kernel wherever it can serve, even at sizes at which it would not by default."""
    product = sys.modules[linear.__module__].Product

    def run(input: Tensor, weight: Tensor, bias: Tensor | None = None, **steps: Any) -> Any:
        if "down" in steps:
            steps["lora"] = steps.pop("down"), steps.pop("up"), SCALING
        if steps.pop("halves", False):
            half = weight.shape[0] // 2
            steps["columns"] = half, 2 * half
            steps["times"] = product(input, weight, bias, steps.get("lora"), (0, half))
        if "value_weight" in steps:
            steps["times"] = product(input, steps.pop("value_weight"))
        return linear(input, weight, bias, even_if_slower=True, **steps)

    return run


def case(name: str, shape: Shape, dtype: Any = BF16, steps: str = "bias", **marks: Any) -> Case:
    """Makes a case. `steps` names its arguments, and an activation."""
    samples, positions, outputs, inputs = shape
    words = steps.split()
    width = outputs // 2 if "halves" in words else outputs
    once = "round_once" in words

    def make(draw: Draw) -> Arguments:
        normal = partial(draw.normal, dtype=dtype)
        weight = partial(normal, outputs, inputs, scale=inputs**-0.5)
        vectors = positions if "per_row" in words else 1 + ("choice" in words)
        makers: dict[str, Callable[[], Any]] = {
            "input": partial(normal, samples, positions, inputs),
            "weight": weight,
            "bias": partial(normal, outputs),
            "down": partial(normal, samples, positions, 16 + 8 * (inputs % 64 > 0)),
            "up": partial(normal, outputs, 16 + 8 * (inputs % 64 > 0), scale=0.1),
            "value_weight": weight,
            "residual": partial(normal, samples, positions, width, scale=3),
            "gate": lambda: normal(samples, vectors, 2, width)[:, :, 1],
            "table": partial(normal, width, dtype=FP32 if once else dtype),
            "choice": lambda: draw.integers(2, samples, positions).bool(),
            "halves": lambda: True,
            "round_once": lambda: True,
        }
        found = {word: makers[word]() for word in ("input", "weight", *words) if word in makers}
        return found | {"activation": next((word for word in words if word in ACTIVATIONS), None)}

    return Case(name, dtype, make, **marks)


def rounded_once(input: Tensor, weight: Tensor, bias: Tensor, **given: Any) -> Tensor:
    return eager(input.float(), weight.float(), bias.float(), **given).type_as(input)


EVERY_STEP = "bias down up silu halves gate table residual"
RAGGED = 2, 139, 208, 136
refusal = refusals_of(case("", (2, 5, 16, 16), steps="bias gate residual"))
real = partial(case, full=True)

# No argument takes a gradient here, so a Hopper GPU runs our kernel.
KERNEL = Function(
    name="linear",
    reference=eager,
    reference_name="F.linear, and eager PyTorch's steps after it",
    outputs=["out"],
    differentiable=[],
    batch_axes={},
    through=from_flat_arguments,
    exempt={"modes: opcheck": "the op that launches is never traced"},
    cases=[
        case("bias", RAGGED),
        case("every step", RAGGED, steps=EVERY_STEP, probe=True),
        case("every step, fp16", RAGGED, FP16, EVERY_STEP),
        case("every step, fp32", (2, 9, 32, 24), FP32, EVERY_STEP),
        case("tanh GELU", RAGGED, steps="bias gelu_tanh"),
        case("two weights", RAGGED, FP16, "gelu value_weight"),
        case("a residual", RAGGED, steps="residual"),
        case("a chosen gate", RAGGED, steps="bias gate choice residual"),
        case("rounded once", RAGGED, steps="bias gate per_row table residual round_once"),
        case("odd", (1, 7, 13, 21), steps="bias silu", edges=["odd width"]),
        case("no rows", (2, 0, 16, 16), edges=["empty"]),
        case("tall", (1, 70001, 8, 8), edges=["past 65,535 rows"]),
        real("Flux.1's queries", (1, 4096, 3072, 3072)),
        real("Flux.1's MLP", (1, 4096, 12288, 3072), steps="bias gelu_tanh"),
        real("Flux.1's output", (1, 4608, 3072, 15360), steps="bias gate residual"),
        real("Flux.1 with a LoRA", (1, 4608, 3072, 3072), steps="bias down up"),
        real("Flux.2's MLP", (1, 4096, 18432, 3072), steps="silu halves"),
        real("Z-Image's MLP", (2, 4128, 10240, 3840), FP16, "silu value_weight"),
        real("Wan 1.3B", (1, 32760, 1536, 1536), steps="bias gate table residual round_once"),
        real("2^31 elements", (2, 78000, 13824, 64), edges=["past 2^31 elements"]),
    ],
    claims=[Claim("bitwise", ["out"]), Claim("repeatable", ["out"])],
    controls=[Control("a single rounding", rounded_once, "tanh GELU", "bitwise", "out")],
    refusals=[
        refusal("an unknown activation", "choose from silu", activation="relu"),
        refusal("a gate alone", "a gate needs one", residual=None),
        refusal("columns past the end", "expected a range in 16", columns=(8, 24)),
    ],
)

_TRAINED = ["input", "weight", "bias", "down", "up", "gate", "table", "residual"]

TRAINING = Function(
    name="under_grad",
    export="linear",
    reference=eager,
    reference_name=KERNEL.reference_name,
    outputs=["out"],
    differentiable=_TRAINED,
    batch_axes={},
    through=from_flat_arguments,
    cases=[case("every step", (2, 19, 48, 40), steps=EVERY_STEP, probe=True)],
    claims=[Claim("bitwise", ["out", *(f"{name}.grad" for name in _TRAINED)])],
)

SPEC = Spec([KERNEL, TRAINING])
