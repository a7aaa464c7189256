"""Guesses why two runs differ at a call. Each function yields the likeliest cause first."""

from collections.abc import Iterator

from ..formats.trace import PIPELINE
from .place import ABSENT, Place, having, listed, title_of
from .search import Finding

_RARELY_MATTER = ("grad", "samebits", "samebits patch", "batch", "dtype of the weights")


def causes(place: Place, finding: Finding) -> Iterator[str]:
    if finding.kind != "output":
        yield from _in_backward(place, finding)
    elif any(place.inputs.values()):
        yield from _of_inputs(place)
    elif finding.values and finding.values[0].dtype != finding.values[1].dtype:
        calls, twins = place.pairing.first.trace.calls, place.pairing.twins
        if any(calls[each].parent == place.call for each in twins):
            yield (
                "one run casts this output at the very end, as accelerate's mixed precision does. "
                "Every module inside it agreed."
            )
    yield from _at(place)
    if place.module == PIPELINE:
        yield (
            "the pipeline's own code, such as its scheduler's last step or its postprocessing. "
            "Every module that it called agreed."
        )
    yield (
        "the module draws random numbers or sums in no fixed order, or its code or its hooks are "
        "not the same. Compare two traces of one set-up to tell which."
    )


def _of_inputs(place: Place) -> Iterator[str]:
    """Yields whose code made the inputs differ, since every earlier output was the same."""
    while any(place.inputs.values()):
        if place.parent is None:
            unlike = listed(having(True, place.inputs))
            yield f"{place.title} was called with other inputs: {unlike}.{_of_calls(place)}"
            return
        place = place.parent
    made = f"Those inputs are made by the code of {place.title}."
    yield from (f"{cause} {made}" for cause in _at(place))
    yield f"the code of {place.title} that makes those inputs."


def _of_calls(place: Place) -> str:
    first, second = (len(side.model_calls) for side in place.pairing.sides)
    if first == second or place.pairing.first.chosen is not None:
        return ""
    return (
        f" The runs call the model {first} and {second} times. To pick a call of each, pass "
        "calls=(m, n), or --calls M N. Under batch_invariant each sample is a call of its own."
    )


def _at(place: Place) -> Iterator[str]:
    settings, weights = place.settings, having(True, place.own_weights)
    if weights and "dtype of the weights" in settings:
        yield (
            f"another dtype of {listed(weights)}. Load the model the same way in both runs: "
            "`.to(dtype)` also casts what `from_pretrained` keeps in float32."
        )
    yield from _of_adapters(place)
    if weights:
        yield f"other values of {listed(weights)}. Look for a missed sync or an optimizer step."
    if "autocast" in settings:
        yield "autocast. Run both inside the same torch.autocast block, or neither."
    giver = place
    while giver.lone_inputs and giver.parent and giver.parent.lone_inputs:
        giver = giver.parent
    names = [name for name in settings if name not in _RARELY_MATTER]
    # An input that comes from inside the model, as a mask does, may follow from a setting.
    if giver.lone_inputs and not (giver.parent and names):
        yield f"only one run passes {listed(giver.lone_inputs)} to {giver.title}."
    if names == ["mode"]:
        yield "training mode in one run, which turns on dropout. Call eval() in both."
    elif names:
        yield f"{'this setting' if len(names) == 1 else 'one of these'}: {', '.join(names)}."
    if "batch" in settings:
        yield (
            "the batch size, by which libraries choose their kernels. Give both runs one size, or "
            "patch the model with batch_invariant=True."
        )
    if place.options:
        yield f"{place.title} was called with other options: {listed(place.options)}."
    if unread := having(None, place.own_weights):
        yield f"{listed(unread)}, which could not be compared; or else random numbers."


def _of_adapters(place: Place) -> Iterator[str]:
    states = [text.partition(" (")[0] for text in place.settings.get("LoRA", ())]
    for side, own, other in zip(place.pairing.sides, states, states[::-1], strict=False):
        merged = (
            f"a LoRA is merged into the weights in {side.title} only, which rounds differently. "
            "Leave it unmerged in both runs."
        )
        if (own, other) == ("merged", "not merged"):
            yield merged
        if (own, other) == (ABSENT, "not merged") and any(place.weights.values()):
            yield f"{merged} If none was merged there, the runs have other base weights."
    if states:
        yield "the LoRA. Give both runs the same adapters, at the same scale."


def _in_backward(place: Place, finding: Finding) -> Iterator[str]:
    if finding.kind == "lone weight":
        yield (
            "that weight is frozen or cut off from the loss in one run. A reentrant checkpoint "
            "cuts off a block whose inputs need no gradient."
        )
    if "batch" in place.settings:
        yield (
            "the batch size. A loss that is a mean scales each sample's gradient by it, and "
            "libraries choose their kernels by it."
        )
    if finding.kind == "from the loss":
        yield "the loss, its scale or its targets, or a hook on that output."
    for side in place.pairing.sides:
        for index in side.trace.drifted[:1]:
            yield (
                f"in {side.title}, checkpointing recomputed "
                f"{title_of(side.trace.calls[index].module)} with other bytes than its forward "
                "gave. Something that it reads has changed before the backward."
            )
    if finding.kind == "input":
        yield f"the backward of {place.title}'s own code, or another use of that input in the loss."
    if finding.kind == "arrived":
        yield (
            "a hook on that output, a loss that uses it, or the order in which its parts were "
            "summed. Each part that a module passed back is the same."
        )
    if "samebits patch" in place.settings:
        yield "the patch. It keeps stock's outputs, but its gradients are other bytes."
