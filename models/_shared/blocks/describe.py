"""Makes the `Layer` of a block, an attention or an activation from the steps that it takes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .._family import Layer, Plan
from .._family.attention import SDPA, head_size
from .._family.diffusers_private import PROCESSOR_ATTRIBUTES
from .._family.guards import against_processor
from .activation import Activation
from .modulation import GATE_RESIDUAL, against_gate_residual, against_norm
from .norms import Norm
from .rotary import HEAD_SIZES, Heads

Names = tuple[str, ...]
Reasons = dict[str, str | None]
Against = Callable[[Any], str | None]
Activated = tuple[Activation, str]  # With the attribute of its module, or "" if it has none.

GENERIC = "diffusers.models.attention_processor"  # Its `Attention` serves several families.
_PROJECTIONS = ("to_q", "to_k", "to_v", "to_out")


def block_layer(
    home: str,
    layer: type[nn.Module],
    kind: Norm,
    norms: Names,
    follows: Names,
    *,
    skips: Names = (),
    gates: bool = True,
    activated: Activated | None = None,
    against: Against = lambda module: None,
) -> Layer:
    """`layer` has the name of its class in the module `home`, and `norms` are its attributes.

    `against` is what the layer asks, beside its plan, before it runs the stock forward instead.
    """

    def parts(module: Any, plan: Plan, x: Tensor) -> Reasons:
        if reason := against(module):
            return {"": reason}
        found = {n: against_norm(plan, kind, getattr(module, n), x, None) for n in norms}
        found |= {"gates": against_gate_residual(plan, x, x)} if gates else {}
        return found | _activation_part(activated, module, plan, x)

    activations = activated[:1] if activated else ()
    return Layer(
        f"{home}:{layer.__name__}",
        layer.forward,
        skips=(*skips, *(kind.code if norms else ()), *(c for a in activations for c in a.code)),
        follows=(*follows, *norms, *kind.follows),
        fusions=(
            *[kind.modulation] * bool(norms),
            *[GATE_RESIDUAL] * gates,
            *(each.fusion for each in activations),
        ),
        parts=parts,
    )


def attention_layer(
    home: str,
    layer: type[nn.Module],
    processors: Names,
    heads: Heads,
    norms: Names,
    follows: Names,
    *,
    skips: Names = (),
    activated: Activated | None = None,
    against: Against = lambda module: None,
    no_gain: Against = lambda parent: None,
    left_as_stock: Names = (),
) -> Layer:
    """`processors` are the stock ones whose work it does, each as "MODULE:CLASS".

    The model also has those in `left_as_stock`, for which the layer calls `run_stock`.
    """

    def parts(module: Any, plan: Plan, x: Tensor) -> Reasons:
        if all(reasons := [against_processor(module, each) for each in processors]):
            return {"processor": reasons[0]}
        if reason := against(module):
            return {"": reason}
        present = {name: norm for name in norms if (norm := getattr(module, name, None))}
        found = {name: heads.against_norm(plan, norm, x, None) for name, norm in present.items()}
        if (size := head_size(module)) not in HEAD_SIZES:
            found = dict.fromkeys(present, f"its head size is {size}")
        return found | _activation_part(activated, module, plan, x)

    activations = activated[:1] if activated else ()
    return Layer(
        f"{home}:{layer.__name__}",
        layer.forward,
        skips=(
            *(f"{each}.__call__" for each in processors[1:]),
            *(*skips, *heads.norm.code, *(code for each in activations for code in each.code)),
        ),
        follows=(*follows, *norms, *_PROJECTIONS, *PROCESSOR_ATTRIBUTES, *heads.norm.follows),
        fusions=(SDPA, heads.norm.rotation, *(each.fusion for each in activations)),
        parts=parts,
        processor=processors[0],
        other_processors=(*processors[1:], *left_as_stock),
        no_gain=no_gain,
    )


def activation_layer(
    home: str,
    layer: type[nn.Module],
    activated: Activated,
    follows: Names,
    *,
    skips: Names,
    against: Against,
) -> Layer:
    def parts(module: Any, plan: Plan, x: Tensor) -> Reasons:
        reason = against(module)
        return {"": reason} if reason else _activation_part(activated, module, plan, x)

    return Layer(
        f"{home}:{layer.__name__}",
        layer.forward,
        skips=(*skips, *activated[0].code),
        follows=follows,
        fusions=(activated[0].fusion,),
        parts=parts,
    )


def _activation_part(activated: Activated | None, module: Any, plan: Plan, x: Tensor) -> Reasons:
    if activated is None:
        return {}
    activation, name = activated
    inner = module.get_submodule(name) if name else None
    return {name or "activation": activation.against(plan, inner, x)}
