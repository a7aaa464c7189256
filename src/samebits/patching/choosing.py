"""Decides which module of a model gets which layer and wrappers. Nothing here changes a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ..contract.interface import SDPA, Family, Layer, Request, StepCount, Wrapper, head_size
from ..errors import SamebitsError
from ..formats.stock import FILE_NAME
from ..hosts.diffusers import NATIVE_ON_A_SHARE
from ..hosts.forwards import innermost
from ..stock.snapshot import FunctionSnapshot
from .attention import AskedAttention, Requirement
from .binding import Binding, BoundLayer, forward
from .blocks import is_attention
from .forward_wrappers import wrappers_of
from .matching import Layers, as_original, is_twin
from .options import OF_ATTENTION, Options
from .steps import StepCounter, Steps
from .target import Target

_WRAPPED = "its forward is wrapped in a way that samebits does not know"


@dataclass(frozen=True)
class Asked:
    """What one component is asked for.

    Attributes:
        options: Those of each module.
        named: Those that this call of `patch` has named.
        is_new: The component has had no patch so far.
        is_denoiser: Otherwise a pipeline's patch goes on if nothing in it can be swapped.
    """

    options: Mapping[str, Options]
    named: Mapping[str, Any]
    is_new: bool
    is_denoiser: bool


@dataclass(frozen=True)
class Choice:
    """By module name: the layers, why each other module that has one is left, and the wrappers."""

    bindings: dict[str, Binding] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    wrappers: dict[str, list[Wrapper]] = field(default_factory=dict)


def choose(
    target: Target, asked: Mapping[str, Asked], families: Mapping[str, Sequence[Family]]
) -> Choice:
    """Decides for each component that has families, or raises if one cannot do what is asked."""
    names, found = target.modules(*families), Choice()
    is_afresh = any("exact_steps" in each.named for each in asked.values())
    wrappers = () if is_afresh else (w for module in names.values() for w in wrappers_of(module))
    kept = {wrapper.steps.exact: wrapper.steps for wrapper in wrappers if wrapper.steps}
    counts = cache(lambda exact: kept.get(exact) or Steps(exact))
    for component, serving in families.items():
        try:
            more = _Chooser(target, component, serving, asked[component], counts).choose()
        except ValueError as error:
            raise SamebitsError(str(error)) from None
        for kind, entries in vars(more).items():
            getattr(found, kind).update({n: each for n, each in entries.items() if n in names})
    if not found.bindings:
        raise SamebitsError(f"nothing could be swapped; no module of {target.title} has a layer")
    return found


class _Chooser:
    """Decides for one component. `counts` gives the count of steps that all components share."""

    def __init__(
        self,
        target: Target,
        component: str,
        families: Sequence[Family],
        asked: Asked,
        counts: Callable[[int], StepCount],
    ) -> None:
        self._modules, self._component = target.modules(component), component
        self._title = component or "the model"
        self._families, self._asked, self._counts = families, asked, counts
        self._layers, self._found = Layers(families), Choice()
        self._is_alone = not target.is_pipeline
        self._on_a_share = FunctionSnapshot([NATIVE_ON_A_SHARE])

    def choose(self) -> Choice:
        found, whole = self._found, self._asked.options[self._component]
        self._follow_calls()
        matches = ((name, self._layers.match(module)) for name, module in self._modules.items())
        candidates = {name: match for name, match in matches if match}
        _require_proved(candidates.values())
        for name, (family, bound) in candidates.items():
            self._bind(name, family, bound, self._asked.options[name])

        attending = [name for name, binding in found.bindings.items() if binding.attention]
        is_asked_now = self._asked.is_new or self._asked.named
        if whole.kind and is_asked_now and not attending:
            served = " with heads of 128" * (whole.kind == "int8")
            raise SamebitsError(f"{self._title} has no attention module{served} to replace")
        if not found.bindings and ((candidates and self._asked.is_denoiser) or self._is_alone):
            causes = (f"{name or 'the model'}: {reason}" for name, reason in found.left.items())
            raise SamebitsError(
                f"nothing could be swapped; {next(causes, 'no module has a layer')}"
            )
        if any(is_twin(bound) for _, bound in candidates.values()):
            self._require_repeatable_attention()
        blocks = list(dict.fromkeys(name.rpartition(".")[0] for name in attending))
        for name in attending:
            options = found.bindings[name].options
            if options.is_exact_block is None and options.exact_blocks:
                is_exact = name.rpartition(".")[0] in self._picked(blocks, options.exact_blocks)
                self._bind(name, *candidates[name], replace(options, is_exact_block=is_exact))
        return found

    def _require_repeatable_attention(self) -> None:
        """Refuses an attention with no layer, which a package cannot foresee in a twin's model."""
        for name, module in self._modules.items():
            is_stock = is_attention(module) and name not in self._found.bindings
            if is_stock and self._asked.options[name].repeatable:
                reason = f"no package has a layer for {type(module).__name__}"
                raise SamebitsError(Requirement(name, "be repeatable").refusal(reason))

    def _picked(self, blocks: list[str], indices: Sequence[int]) -> list[str]:
        if wrong := [index for index in indices if not -len(blocks) <= index < len(blocks)]:
            raise ValueError(f"exact_blocks has {wrong[0]}; {self._title} has {len(blocks)} blocks")
        return [blocks[index] for index in indices]

    def _follow_calls(self) -> None:
        """Finds the wrappers that a bias or a count of steps needs."""
        wrappers = self._found.wrappers
        for family in self._families:
            for name, module in self._modules.items():
                if (options := self._asked.options[name]).kind:
                    for path, each in _wrappers_for(family, module, self._request(options)).items():
                        wrappers.setdefault(f"{name}.{path}".strip("."), []).append(each)
        whole = self._asked.options[self._component]
        if wrappers or not (self._asked.is_new or OF_ATTENTION & self._asked.named.keys()):
            return
        if whole.temporal_bias is not None:
            raise ValueError(
                "temporal_bias reads the inputs of the whole model; patch that or its pipeline, or "
                "give these blocks a policy="
            )
        if whole.exact_steps:
            raise ValueError(
                "exact_steps reads the model's timestep; patch the whole model, whose forward must "
                "name that argument"
            )

    def _request(self, options: Options) -> Request:
        steps = self._counts(options.exact_steps) if options.exact_steps else None
        request = Request(
            options.kind,
            options.policy,
            options.attention_options,
            options.repeatable,
            options.temporal_bias,
            steps,
            options.exact_blocks,
            options.is_followed,
        )
        return request.exactly() if options.is_exact_block else request

    def _bind(self, name: str, family: Family, bound: BoundLayer, options: Options) -> None:
        module, layer = self._modules[name], bound.layer
        parent = module if name == self._component else self._modules[name.rpartition(".")[0]]
        no_gain = layer.no_gain(as_original(parent, bound)) if layer.no_gain else None
        is_inside = any(
            f"{name}.".startswith(f"{each}.".lstrip(".")) for each in self._found.wrappers
        )
        options = replace(
            options, batch_invariant=False, is_followed=options.is_followed or is_inside
        )
        request = self._request(options)
        requirement = attention = None
        if options.repeatable and (layer.has_atomics or layer.processors):
            requirement = Requirement(name, "be repeatable")
        if layer.processors and request.kind:
            # INT8 leaves narrow heads exact, such as those of audio beside a video's heads of 128.
            if not no_gain and not (request.kind == "int8" and head_size(module) == 64):
                requirement = requirement or Requirement(name, f"run {request.kind} attention")
            elif requirement:
                request = Request("exact", repeatable=True)
            if requirement:
                attention = self._attention(family, layer, request, requirement)
        call = bound.call._replace(attention=attention, repeatable=options.repeatable)
        binding = Binding(bound, options, call, requirement, attention)

        reason = _why_not_swapping(module, bound.stock) or family.refused.get(layer.name)
        if attention and not reason:
            reason = attention.why_not(module, binding.why_not_native(module))
            reason = reason or (None if request.changes_attention else family.refused.get(SDPA.op))
        reason = reason or bound.functions.why_changed()
        if reason and requirement:
            raise SamebitsError(requirement.refusal(reason))
        if reason := reason or (None if requirement else no_gain):
            self._found.left[name] = reason
        else:
            self._found.bindings[name] = binding

    def _attention(
        self, family: Family, layer: Layer, request: Request, requirement: Requirement
    ) -> AskedAttention:
        return AskedAttention(
            family.attention(family, request),
            request,
            requirement,
            [tuple(each.split(":")) for each in (*layer.processors, *layer.other_processors)],
            self._on_a_share,
            follows_steps=request.steps is not None and family.follow is None,
        )


def _wrappers_for(family: Family, module: Any, request: Request) -> Mapping[str, Wrapper]:
    if family.follow:
        return family.follow(family, module, request)
    if request.kind == "sol" or request.policy is not None:
        raise ValueError(
            'attention="sol" and policy= need the layout of the rows, which is not known for '
            'this model; it takes attention="int8"'
        )
    if request.steps is None or request.kind is None:
        return {}
    counter = StepCounter.of(module, request.steps, request.kind, family.timestep)
    return {"": counter} if counter else {}


def _require_proved(candidates: Iterable[tuple[Family, BoundLayer]]) -> None:
    """Refuses layers whose stock code is not as their package says, and lists each difference."""
    lines = [
        f"  {bound.layer.name} {difference}"
        for family, bound in dict.fromkeys(candidates)
        if bound.layer.name not in family.refused
        for difference in bound.differences
    ]
    if lines:
        raise SamebitsError(
            f"the installed stock code is not what the package's {FILE_NAME} describes. Make the "
            "layers do the same, and run `samebits sync`:\n" + "\n".join(lines)
        )


def _why_not_swapping(module: Any, stock: Any) -> str | None:
    slot = innermost(module)
    if slot is None:
        return _WRAPPED
    # Beneath our layer there may be a subclass's forward that has come since.
    own = type(module).forward if slot.function is forward else slot.function
    return None if own is stock.forward else "it has a forward of its own"
