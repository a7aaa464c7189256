"""What `diff` returns."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Difference:
    """The first place at which two runs differ. Printed, it explains itself.

    Attributes:
        module: Its name, as `named_modules` gives it with no wrappers. The model or the
            pipeline itself is "".
        call: How many calls of that module came before this one in the first run.
        inputs_differ: Whether its inputs already differed; in the backward, the gradients of its
            outputs. None if they could not all be compared.
        weights_differ: The same for its parameters and buffers.
        settings: Each one that differs, with its value in the first run and in the second.
    """

    module: str
    phase: Literal["forward", "backward"]
    call: int
    inputs_differ: bool | None
    weights_differ: bool | None
    settings: dict[str, tuple[str, str]]
    explanation: str = field(repr=False)

    def __str__(self) -> str:
        return self.explanation
