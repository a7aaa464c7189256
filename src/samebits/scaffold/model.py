"""`samebits new --model`: a package for a class, whose layers still run the stock code."""

import ast
import logging
import pkgutil
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import SamebitsError
from ..formats.model import Role
from ..hosts.forwards import name_of
from ..packages.package import MODELS
from ..support.console import progress
from .first_spec import spec_fields
from .layers import can_have_a_layer, layers_for
from .search import Attempt, Search
from .writing import NewPackage


def create_model(
    name: str, org: str | None, model: str, config: Sequence[str] = (), inputs: Sequence[str] = ()
) -> Path:
    """Writes the package and returns its folder, or raises and writes nothing.

    Args:
        model: The class, as "MODULE:CLASS".
        config: Settings that are not to be guessed, each as "NAME=VALUE".
        inputs: Likewise for the model's inputs, each as "NAME=EXPRESSION".
    """
    new = NewPackage.named(name, org, MODELS)
    settings = {key: _value(text) for key, text in _pairs("--config", config).items()}
    expressions, kind = _pairs("--input", inputs), _class_named(model)
    method = "decode" if hasattr(kind, "decode") else "forward"
    progress(f"Looking for a small {kind.__name__} and its inputs")
    with _quietly(), torch.random.fork_rng([]):
        try:
            search = Search(name_of(kind), method, settings, expressions)
        except Exception as error:  # A configuration class may refuse its own defaults.
            raise SamebitsError(f"the settings of {model} cannot be read: {error}") from None
        found = search.run()
        if found.error:
            raise SamebitsError(_way_forward(new, model, found, found.error))
        try:
            fields = spec_fields(name_of(kind), method, found)
        except ValueError as error:
            raise SamebitsError(_way_forward(new, model, found, str(error))) from None

    kinds = _with_layers(found.blocks) or _with_layers(found.called)
    if not kinds:
        raise SamebitsError(
            f"no class in {model} can have a layer; that takes a class at the top of a module, "
            "whose forward has a source file and no other library's decorator"
        )
    # A block of another module may be in other models too, which this package has not proved.
    own = dict.fromkeys([kind, *(each for each in kinds if each.__module__ == kind.__module__)])
    fields |= {
        "ROLE": _role(kind, method),
        "CLASSES": "\n".join(f'  "{name_of(each)}",' for each in own),
        "LAYERS": layers_for(kinds),
        "ROWS": "\n".join(f"| `{each.__name__}` | The stock code |" for each in kinds),
    }
    new.write(["model"], fields)
    return new.register()


def _class_named(model: str) -> Any:
    if model.count(":") != 1:
        raise SamebitsError(f"--model is {model!r}; expected MODULE:CLASS, as in my_models:Net")
    try:
        kind = pkgutil.resolve_name(model)
    except Exception as error:  # The author's own module runs here.
        raise SamebitsError(
            f"--model {model}: {error}. A module of your own must be installed, or on PYTHONPATH"
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise SamebitsError(f"{model} is not a class of torch.nn.Module's; name one model's class")
    return kind


def _pairs(option: str, given: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    for name, equals, value in pairs:
        if not (name and value):
            raise SamebitsError(f"{option} is {name + equals + value!r}; expected NAME=VALUE")
    return {name: value for name, _, value in pairs}


def _value(text: str) -> object:
    """Reads a Python literal. Anything else is a string, which so needs no quotes."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _with_layers(kinds: Sequence[type]) -> list[type]:
    """Picks one class of each name, since a layer is a function of that name."""
    return list({kind.__name__: kind for kind in kinds if can_have_a_layer(kind)}.values())


def _role(kind: type, method: str) -> Role:
    if kind.__module__.startswith("transformers."):
        return "text encoder"
    return "decoder" if method == "decode" else "denoiser"


def _way_forward(new: NewPackage, model: str, found: Attempt, cause: str) -> str:
    options = [("--config", f"{name}={value!r}") for name, value in found.config.items()]
    options += [("--input", f"{name}={text}") for name, text in found.expressions.items()]
    lines = [f"samebits new {new.name} --org {new.org} --model {model}", *map(shlex.join, options)]
    cause += f"\n  at {found.place}" if found.place else ""
    command = " \\\n    ".join(lines)
    return (
        f"found no small call of {model} that works. The closest ended with\n  {cause}\n"
        f"It was this one:\n  {command}\n"
        "Correct what is wrong in it, and run it again. What you leave out is guessed, so one or "
        "two options may do"
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides what the libraries say of wrong guesses."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
