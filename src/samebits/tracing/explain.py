"""From the first tensor that differs to what a person should look at."""

from collections.abc import Mapping

from ..formats.trace import PIPELINE, Value
from .causes import causes
from .difference import Difference
from .judge import Verdict
from .place import Place, having, listed
from .search import Finding

_WHAT = {
    "output": "Its {name} differs",
    "passed": "A gradient that it passes back differs",
    "input": "The gradient of its input {name} differs",
    "weight": "The gradient of {name} differs",
    "lone weight": "Only one run has a gradient of {name}",
    "arrived": "The gradient that reaches its {name} differs",
    "from the loss": "The gradient that reaches its {name} from outside the model differs",
}


def explain(place: Place, finding: Finding, notes: list[str]) -> Difference:
    first, second = place.pairing.sides
    forward, number = finding.kind == "output", first.numbers[place.call]
    contrast = _contrast(*finding.values, place.judge.batches is None) if finding.values else ""
    is_pipeline = place.module == PIPELINE
    phase = "result" if is_pipeline else "forward" if forward else "backward"
    lines = [
        f"The runs first differ in the {phase} of {place.title}, at its call {number}.",
        f"{_WHAT[finding.kind].format(name=finding.name)}{contrast}.",
        *([_summary("inputs", place.inputs)] if forward else []),
        *([] if is_pipeline else [_summary("weights", place.weights)]),
    ]
    if place.settings:
        lines.append(f"Settings that differ, in {first.title} and in {second.title}:")
        lines += [f"  {name}: {a} | {b}" for name, (a, b) in place.settings.items()]
    else:
        lines.append("No setting differs.")
    return Difference(
        place.module.removeprefix(PIPELINE),
        "forward" if forward else "backward",
        number,
        _any(place.inputs) if forward else finding.kind in ("arrived", "from the loss"),
        _any(place.weights),
        place.settings,
        "\n".join([*lines, f"Likely cause: {next(causes(place, finding))}", *notes]),
    )


def _summary(what: str, verdicts: Mapping[str, Verdict]) -> str:
    if unlike := having(True, verdicts):
        return f"Its {what} already differed: {listed(unlike)}."
    if unknown := having(None, verdicts):
        return f"Some of its {what} could not be compared: {listed(unknown)}."
    return f"Its {what} were the same." if verdicts else f"It has no {what}."


def _contrast(a: Value, b: Value, with_shapes: bool) -> str:
    if a.dtype != b.dtype:
        return f": it is {a.dtype} in the first run and {b.dtype} in the second"
    if not with_shapes or a.shape == b.shape:
        return ""
    shapes = f": its shape is {a.shape} in the first run and {b.shape} in the second"
    hint = (
        ". To compare one sample of each batch, pass samples=(i, j), or --samples I J. Under "
        "batch_invariant each sample is a call of its own"
    )
    return shapes + hint * (a.shape[1:] == b.shape[1:])


def _any(verdicts: Mapping[str, Verdict]) -> Verdict:
    return True if having(True, verdicts) else None if having(None, verdicts) else False
