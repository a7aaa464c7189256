"""The steps of `patch` and `unpatch`. Nothing changes in a model until all of it is decided."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..contract.interface import Family
from ..errors import SamebitsError
from .batches import add_splits
from .binding import binding_of
from .choosing import Asked, choose
from .families import Packages, batches_in, require_interface
from .forward_wrappers import wrap
from .options import Options, as_flag, parse
from .replays import add_replays
from .report import Report
from .swaps import require_unhidden, restore, swap
from .target import Target

# On a module that was patched as a whole or has wrappers, and on a pipeline for new components.
_KEPT = "_samebits_options"


def apply(
    given: Any, target: Target, arguments: Mapping[str, Any], verify: bool, family: Family | None
) -> Report:
    named, verify = parse(arguments), as_flag("verify", verify)
    of_pipeline = getattr(given, "__dict__", {}) if target.is_pipeline else {}
    outermost: Options = of_pipeline.get(_KEPT) or Options()
    asked_of = partial(_asked, target, named, outermost)
    kept = (each.registry for each in map(_kept, target.modules().values()) if each)
    registry = named.get("registry", outermost.registry or next(filter(None, kept), None))

    if family is None:
        packages = Packages.serving(target, registry)
        asked = {name: asked_of(name, packages.is_denoiser(name)) for name in packages.components}
        if not any(map(packages.is_denoiser, asked)) and (option := _denoisers_option(named)):
            raise SamebitsError(
                f"{option}= is for a denoiser, and samebits serves no denoiser in {target.title}"
            )
        families = packages.load(asked, verify, partial(choose, target, asked))
    elif target.is_pipeline:
        raise SamebitsError("family= does not say which components it serves; pass one model")
    else:
        asked, families = {"": asked_of("", True)}, {"": [require_interface(family, "family=")]}
    choice = choose(target, asked, families)
    add_splits(choice, target, asked, partial(batches_in, registry))

    modules = target.modules(*families)
    options = {name: each for part in asked.values() for name, each in part.options.items()}
    for name, module in modules.items():
        restore(module)
        if name in choice.bindings:
            swap(module, choice.bindings[name])
        if name in choice.wrappers:
            wrap(module, choice.wrappers[name])
        is_whole = name in families and bool(named or target.is_pipeline)
        if is_whole or name in choice.wrappers or _KEPT in vars(module):
            vars(module)[_KEPT] = replace(options[name], is_exact_block=None, is_followed=False)
    by_module = {modules[name]: each for name, each in options.items() if name in modules}
    for component in families:
        add_replays(target.components[component], by_module)
    if target.is_pipeline:
        of_pipeline[_KEPT] = outermost.updated(named)
    return Report.of(choice, target, modules)


def remove(given: Any, target: Target) -> None:
    """Restores every module, or raises and restores none."""
    modules = target.modules()
    require_unhidden(modules)
    for module in modules.values():
        restore(module)
        vars(module).pop(_KEPT, None)
    getattr(given, "__dict__", {}).pop(_KEPT, None)


def _asked(
    target: Target, named: Mapping[str, Any], outermost: Options, component: str, is_denoiser: bool
) -> Asked:
    """Gives each module the options that it had, or else its parent's, with the named ones."""
    modules, before = target.modules(component), dict[str, Options]()
    if not is_denoiser:
        named = {name: value for name, value in named.items() if name in ("registry", "replay")}
        outermost = Options(registry=outermost.registry, replay=outermost.replay)
    for name, module in modules.items():
        above = outermost if name == component else before[name.rpartition(".")[0]]
        before[name] = _kept(module) or above
    whole = before[component].updated(named)
    after = {each: each.updated(named, is_part=True) for each in set(before.values())}
    after[before[component]] = whole
    is_new = _kept(modules[component]) is None
    return Asked({name: after[each] for name, each in before.items()}, named, is_new, is_denoiser)


def _kept(module: Any) -> Options | None:
    own: Options | None = vars(module).get(_KEPT)
    binding = binding_of(module)
    if binding is None:
        return own
    return replace(binding.options, batch_invariant=own.batch_invariant) if own else binding.options


def _denoisers_option(named: Mapping[str, Any]) -> str | None:
    """Names the first that is on, of the options that only a denoiser takes."""
    options = vars(Options().updated(named))
    names = "attention", "temporal_bias", "policy", "repeatable", "batch_invariant"
    return next((name for name in names if options[name] not in (None, False)), None)
