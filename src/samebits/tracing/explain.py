"""From the first tensor that differs to what a person should look at."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..formats.trace import Value
from .difference import Difference
from .pairing import Pairing, Verdict, differ_whole, same_names
from .search import Finding

_ABSENT = "none"
_WHAT = {
    "output": "Its {name} differs",
    "passed": "A gradient that it passes back differs",
    "weight": "The gradient of {name} differs",
    "arrived": "The gradient that reaches its {name} differs",
    "from the loss": "The gradient that reaches its {name} from outside the model differs",
}


def explain(pairing: Pairing, finding: Finding) -> Difference:
    return _Scene(pairing, finding).difference()


@dataclass(frozen=True)
class _Scene:
    pairing: Pairing
    finding: Finding

    def difference(self) -> Difference:
        first, second = self.pairing.sides
        forward, number = self.finding.kind == "output", first.numbers[self.finding.call]
        what = _WHAT[self.finding.kind].format(name=self.finding.name)
        lines = [
            f"The runs first differ in the {'forward' if forward else 'backward'} of "
            f"{_title(self.module)}, at its call {number}.",
            f"{what}{_contrast(*self.finding.values, self.pairing.samples is None)}.",
            *([_summary("inputs", self.inputs)] if forward else []),
            _summary("weights", self.weights),
        ]
        if self.settings:
            lines.append(f"Settings that differ, in {first.title} and in {second.title}:")
            lines += [f"  {name}: {a} | {b}" for name, (a, b) in self.settings.items()]
        else:
            lines.append("No setting differs.")
        lines.append(f"Likely cause: {next(self._causes())}")
        return Difference(
            self.module,
            "forward" if forward else "backward",
            number,
            _any(self.inputs.values()) if forward else self._has_arrived_different,
            _any(self.weights.values()),
            self.settings,
            "\n".join(lines),
        )

    @property
    def module(self) -> str:
        return self.pairing.first.trace.calls[self.finding.call].module

    @property
    def _has_arrived_different(self) -> bool:
        return self.finding.kind in ("arrived", "from the loss")

    @cached_property
    def inputs(self) -> dict[str, Verdict]:
        return self._inputs_of(self.finding.call)

    def _inputs_of(self, index: int) -> dict[str, Verdict]:
        """One that only one run passes may be a default that the other leaves out."""
        calls = zip(self.pairing.sides, self.pairing.calls(index), strict=True)
        a, b = (side.values(call.inputs) for side, call in calls)
        names = same_names(a, b)
        shared = {name: self.pairing.differ(a.pop(name), b.pop(names[name])) for name in names}
        return shared | {name: None for name, value in (a | b).items() if value.shape}

    @cached_property
    def _all_weights(self) -> dict[str, tuple[Value, Value]]:
        calls = zip(self.pairing.sides, self.pairing.calls(self.finding.call), strict=True)
        a, b = (side.values(side.trace.weights[call.weights]) for side, call in calls)
        return {name: (a[name], b[name]) for name in a if name in b}

    @cached_property
    def weights(self) -> dict[str, Verdict]:
        return {name: differ_whole(*pair) for name, pair in self._weights_in(self.module).items()}

    def _weights_in(self, module: str) -> dict[str, tuple[Value, Value]]:
        prefix = f"{module}.".replace(".base_layer.", ".").removeprefix(".")
        return {name: pair for name, pair in self._all_weights.items() if name.startswith(prefix)}

    @cached_property
    def settings(self) -> dict[str, tuple[str, str]]:
        calls = zip(self.pairing.sides, self.pairing.calls(self.finding.call), strict=True)
        a, b = (side.trace.settings[call.settings] | side.trace.environment for side, call in calls)
        both = {name: (a.get(name, _ABSENT), b.get(name, _ABSENT)) for name in a | b}
        dtypes = (
            (x.dtype, y.dtype)
            for x, y in self._weights_in(self.module).values()
            if differ_whole(x, y) and x.dtype != y.dtype
        )
        both["dtype of the weights"] = next(dtypes, ("", ""))
        if self.pairing.samples:
            both["batch"] = str(self.pairing.batches[0]), str(self.pairing.batches[1])
        return {name: (x, y) for name, (x, y) in both.items() if x != y}

    def _causes(self) -> Iterator[str]:
        """The likeliest first."""
        if self.finding.kind != "output":
            yield from self._causes_in_backward()
        elif any(self.inputs.values()):
            yield self._origin_of_inputs()
        if "autocast" in self.settings:
            yield "autocast. Run both inside the same torch.autocast block, or neither."
        if "dtype of the weights" in self.settings:
            yield "the weights have another dtype. Load the model with the same one in both runs."
        yield from self._causes_in_adapters()
        if any(self.weights.values()):
            yield "the weights. Look for a missed sync, an optimizer step or a merged LoRA."
        if "batch" in self.settings:
            yield (
                "the batch size, by which libraries choose their kernels. "
                "Give both runs batches of one size."
            )
        if self.settings.keys() - {"grad", "samebits"}:
            yield "one of those settings."
        yield (
            "the module draws random numbers or sums in no fixed order, or its code or its hooks "
            "are not the same. Compare two traces of one set-up to tell which."
        )

    def _causes_in_backward(self) -> Iterator[str]:
        if self.finding.kind == "from the loss":
            yield "the loss, its scale or its targets, or a hook on that output."
        for side in self.pairing.sides:
            for index in side.trace.drifted[:1]:
                yield (
                    f"in {side.title}, checkpointing recomputed "
                    f"{_title(side.trace.calls[index].module)} with other bytes than its forward "
                    "gave. Something that it reads has changed before the backward."
                )
        if self.finding.kind == "arrived":
            yield (
                "a hook on that output, a loss that uses it, or the order in which its parts were "
                "summed. Each part that a module passed back is the same."
            )
        if "samebits patch" in self.settings:
            yield "the patch. It keeps stock's outputs, but its gradients are other bytes."

    def _causes_in_adapters(self) -> Iterator[str]:
        states = [text.partition(" (")[0] for text in self.settings.get("LoRA", ())]
        for side, own, other in zip(self.pairing.sides, states, states[::-1], strict=False):
            is_merged = own == "merged" or (own == _ABSENT and any(self.weights.values()))
            if is_merged and other == "not merged":
                yield (
                    f"a LoRA is merged into the weights in {side.title} only, which rounds "
                    "differently. Leave it unmerged in both runs."
                )
        if states:
            yield "the LoRA. Give both runs the same adapters, at the same scale."

    def _origin_of_inputs(self) -> str:
        """Every earlier output was the same, so they come from the code of a module around it."""
        first, twins = self.pairing.first, self.pairing.twins
        for index in (each for each in first.ancestry(self.finding.call) if each in twins):
            inputs, module = self._inputs_of(index), first.trace.calls[index].module
            if not any(inputs.values()):
                unlike = [n for n, pair in self._weights_in(module).items() if differ_whole(*pair)]
                among = f" Of its weights, {_listed(unlike)} differ." if unlike else ""
                return f"the code of {_title(module)} that makes those inputs.{among}"
        unlike = [name for name, differs in inputs.items() if differs]
        return f"{_title(module)} was called with other inputs: {_listed(unlike)}."


def _summary(what: str, verdicts: Mapping[str, Verdict]) -> str:
    if unlike := [name for name, differs in verdicts.items() if differs]:
        return f"Its {what} already differed: {_listed(unlike)}."
    if unknown := [name for name, differs in verdicts.items() if differs is None]:
        return f"Some of its {what} could not be compared: {_listed(unknown)}."
    return f"Its {what} were the same." if verdicts else f"It has no {what}."


def _contrast(a: Value, b: Value, with_shapes: bool) -> str:
    if a.dtype != b.dtype:
        return f": it is {a.dtype} in the first run and {b.dtype} in the second"
    if with_shapes and a.shape != b.shape:
        return (
            f": its shape is {a.shape} in the first run and {b.shape} in the second. "
            "To compare one sample of each batch, choose the samples"
        )
    return ""


def _any(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return True if True in found else None if None in found else False


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _title(module: str) -> str:
    return module or "the model"
