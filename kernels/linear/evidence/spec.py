"""What linear is equal to, and the cases that show it."""

from torch.nn import functional

from samebits.spec import Case, Claim, Function, Spec
from samebits.spec_parts.fused import BF16

LINEAR = Function(
    name="linear",
    export="linear",
    reference=functional.linear,
    reference_name="F.linear",
    outputs=["out"],
    differentiable=[],
    batch_axes={},
    cases=[
        Case(
            "bf16",
            BF16,
            lambda draw: {
                "input": draw.normal(8, 64, dtype=BF16),
                "weight": draw.normal(8, 64, dtype=BF16),
            },
            probe=True,
        )
    ],
    claims=[Claim("bitwise", ["out"])],
)

SPEC = Spec([LINEAR])
