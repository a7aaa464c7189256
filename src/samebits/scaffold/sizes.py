"""Guesses small configurations of a class, from the names and defaults of its settings.

A configuration has only the settings that depart from the defaults. That of a part of the model
has a dotted name, as in "text_config.hidden_size".
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

Config = dict[str, Any]

DEPTH, NARROW, VOCABULARY = 2, 32, 128
_REQUIRED = inspect.Parameter.empty
_IS = {
    "head size": r"head_?(dim|size)|dim_head|d_kv|d_head|kv_channels|rope|rotary|axes",
    "heads": r"heads?$",
    "vocabulary": r"vocab|codebook_size",
    "token": r"token_(id|index)$|_idx$",
    "experts": r"^n(um)?_(local_|routed_)?experts$",
    "chosen experts": r"experts_per|top_?k$|n_group$|topk_group",
    "depth": r"(layers?|depths?|blocks)(_per_\w+)?$",
    "picture": r"^(sample|image)_(size|height|width)$|^resolution$",
    "length": r"max_(size|position|seq)|n_positions",
    "patch": r"^patch_size$",
    "other": r"patch|kernel|window|chunk|batch|scale|ratio|mult|stride|^num_|max_",
    "ends": r"(^|_)(in|out|latent|z|io)_(channels?|dim)$",
    "width": r"dims?(_|$)|size|channels?(_|$)|width|features|^d_|embd|^ch$|rank$",
}
# For a setting that has no default, or None.
_USUAL: dict[str, Any] = {"head size": 64, "heads": 2, "depth": DEPTH, "picture": 16, "ends": 4}
_USUAL |= {"vocabulary": VOCABULARY, "width": 128, "patch": 2}
_BASIC = ("picture", "ends", "patch")


def defaults_of(kind: Any) -> Config:
    """Returns those of its constructor, or of its configuration class if it has one."""
    if settings := getattr(kind, "config_class", None):
        return _flattened(settings())
    parameters = inspect.signature(kind).parameters.values()
    return {
        p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def first_configs(defaults: Config) -> list[Config]:
    """Lists some to try. One keeps the ratios of the widths, and the others make them equal."""
    return [
        {
            name: new
            for name, value in defaults.items()
            if (new := _shrunk(name, defaults, narrow)) != value or name.endswith(".model_type")
        }
        for narrow in (NARROW, None, 2 * NARROW, 4 * NARROW)
    ]


def other_configs(config: Config, defaults: Config) -> Iterator[Config]:
    """Yields it with unset sizes filled in, and with each setting back at its default."""
    unset = {
        name: _USUAL[meaning(name)]
        for name, value in (defaults | config).items()
        if value is None and meaning(name) in _USUAL
    }
    yield config | {name: value for name, value in unset.items() if meaning(name) in _BASIC}
    for name, value in unset.items():
        yield config | {name: value}
        yield from [config | {name: NARROW}] if meaning(name) == "ends" else ()
    for name in config:
        if defaults.get(name, _REQUIRED) is not _REQUIRED and meaning(name) != "depth":
            yield {other: value for other, value in config.items() if other != name}
        if meaning(name) == "heads":
            yield config | {name: 2}


def nested(config: Config) -> Config:
    """Turns dotted names into dicts, as a constructor takes them."""
    found: Config = {}
    for path, value in config.items():
        *outer, name = path.split(".")
        place = found
        for each in outer:
            place = place.setdefault(each, {})
        place[name] = value
    return found


def meaning(name: str) -> str:
    own = name.rpartition(".")[2].lower()
    if own.endswith("block_out_channels"):
        return "width"
    return next((what for what, pattern in _IS.items() if re.search(pattern, own)), "other")


def _flattened(settings: Any, prefix: str = "") -> Config:
    found: Config = {f"{prefix}model_type": settings.model_type} if prefix else {}
    for name in inspect.signature(type(settings)).parameters.keys() & vars(settings).keys():
        value = vars(settings)[name]
        is_nested = hasattr(value, "model_type")
        found |= _flattened(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return dict(sorted(found.items()))


def _shrunk(name: str, defaults: Config, narrow: int | None) -> Any:
    value, what = defaults[name], meaning(name)
    if value is _REQUIRED:
        return (NARROW, NARROW) if "block_out" in name else _USUAL.get(what, 2)
    if isinstance(value, list | tuple) and value and all(type(each) is int for each in value):
        return type(value)(_shrunk_list(name, list(value), narrow))
    if type(value) is not int:
        return value
    heads, fewer = _heads_for(name, defaults)
    match what:
        case "heads":
            return min(value, fewer if value >= heads else 1)
        case "width" | "ends" if value >= 256 and heads > 1 and value * fewer % (8 * heads) == 0:
            return value * fewer // heads  # This keeps any tie to the heads.
        case "width" if value > 2 * NARROW and narrow:
            return min(value, narrow * (1 + (heads > 1)))
        case "width" if value % 128 == 0:
            return value // 4
        case "picture" if type(patch := defaults.get(re.sub(r"\w+$", "patch_size", name))) is int:
            return min(value, max(2 * patch, 16))
        case "token" if value >= VOCABULARY:
            return VOCABULARY - 1 - value % 64
    limits = {"depth": DEPTH, "vocabulary": VOCABULARY, "picture": 32, "length": 256}
    limits |= {"experts": 4, "chosen experts": 1 if "group" in name else 2}
    return min(value, limits.get(what, value))


def _shrunk_list(name: str, values: list[int], narrow: int | None) -> list[int]:
    is_rising = len(values) > 2 and values == sorted(set(values))
    match meaning(name):
        case _ if re.search(r"layers$|layer_ids|indexes$", name) and is_rising:
            return [each for each in values if each < DEPTH] or [0]
        case _ if narrow == NARROW and re.search(r"(dim|ch|channel)_mult", name):
            return [1] * len(values)
        case "depth":
            return [min(each, 1) for each in values]
        case "heads":
            return [min(each, 2) for each in values]
        case "token":
            return values[:1] if values[0] < VOCABULARY else [VOCABULARY - 1]
        case "width" if narrow:
            return [min(each, narrow) for each in values]
        case "width" if min(values) > NARROW:
            return [max(each // min(values), 1) * NARROW for each in values]
    return values


def _heads_for(name: str, defaults: Mapping[str, Any]) -> tuple[int, int]:
    """Returns the count of heads that a setting goes with, and the count in the small model."""
    scope = name.rpartition(".")[0]
    beside = {n: v for n, v in defaults.items() if n.rpartition(".")[0] == scope and type(v) is int}
    counts = [n for n in beside if meaning(n) == "heads" and not re.search("kv|key_value", n)]
    if not counts:
        return 1, 1
    first_word = name.partition("_")[0]
    own = [n for n in counts if n.startswith(f"{first_word}_") and first_word not in ("n", "num")]
    main = [n for n in counts if re.search(r"(^|\.)(num_attention_|num_|n_?)?heads?$", n)]
    sizes = [v for n, v in beside.items() if re.search(r"(^|\.|attention_)head_dim$", n)]
    return beside[(own or main or counts)[0]], 1 if sizes and sizes[0] >= 128 else 2
