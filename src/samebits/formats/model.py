"""model.toml: what makes a package a model package. build.toml has no room for other keys."""

from collections.abc import Collection
from typing import Annotated, Literal

import pydantic

from .documents import Number, Schema
from .manifest import OpName

FORMAT = 1
FILE_NAME = "model.toml"
FAMILY = "FAMILY"  # What such a package calls the object that `patch` works with.

Option = Literal["attention", "repeatable"]


class Model(Schema):
    """The registry repeats it, so that `patch` finds a package without loading any.

    Attributes:
        title: What people call the model.
        classes: The package serves whatever holds a module of one of these, as "MODULE:CLASS".
        options: For each option of `patch`, the versions of the ops that only it needs.
    """

    title: str
    classes: Annotated[
        list[Annotated[str, pydantic.Field(pattern=r"^[\w.]+:\w+$")]], pydantic.Field(min_length=1)
    ]
    options: dict[Option, dict[OpName, Number]] = pydantic.Field(default_factory=dict)

    def ops(self, options: Collection[Option] | None = None) -> dict[str, int]:
        """Those that some options need, or any."""
        chosen = (ops for name, ops in self.options.items() if options is None or name in options)
        return {name: version for ops in chosen for name, version in ops.items()}


class ModelFile(Model):
    format: Number
