"""model.toml: what makes a package a model package. build.toml has no room for other keys."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

import pydantic

from .documents import Number, Schema
from .manifest import OpName

FORMAT = 2
FILE_NAME = "model.toml"
FAMILY = "FAMILY"  # What such a package calls the object that `patch` works with.

Option = Literal["attention", "temporal_bias", "repeatable"]
Role = Literal["denoiser", "decoder", "text encoder"]


def _class_name(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", text):
        raise ValueError(f"expected MODULE:CLASS, not {text!r}")
    return text


ClassName = Annotated[str, pydantic.AfterValidator(_class_name)]


class Batch(Schema):
    """Where the arguments of a model's forward have their samples. The first has one for each.

    Attributes:
        tensors: Along the first axis of each tensor in them, unless that has the size 1.
        lists: As the items of a list, if it has one for each sample.
        matrices: One matrix serves all, and a tensor of three axes has one for each sample.
        shared: They are the same for all.
        together: No value of one sample decides what the forward does with another. So a trial on
            noise can show that a whole batch may run at once.
    """

    tensors: list[str] = pydantic.Field(default_factory=list)
    lists: list[str] = pydantic.Field(default_factory=list)
    matrices: list[str] = pydantic.Field(default_factory=list)
    shared: list[str] = pydantic.Field(default_factory=list)
    together: bool = False

    @pydantic.model_validator(mode="after")
    def _has_samples(self) -> "Batch":
        if not (self.tensors or self.lists):
            raise ValueError("list the arguments that have the samples, in tensors or lists")
        return self


class Model(Schema):
    """The registry repeats it, so that `patch` finds a package without loading any.

    Attributes:
        title: What people call the model.
        role: What it does in a pipeline. Without one it is a denoiser.
        classes: The package serves whatever holds a module of one of these, as "MODULE:CLASS".
        options: For each option of `patch`, the versions of the ops that only it needs.
        batches: For `batch_invariant`, the arguments of each whole model's forward.
    """

    title: str
    role: Role | None = None
    classes: Annotated[list[ClassName], pydantic.Field(min_length=1)]
    options: dict[Option, dict[OpName, Number]] = pydantic.Field(default_factory=dict)
    batches: dict[ClassName, Batch] | None = None

    @property
    def is_denoiser(self) -> bool:
        """Tells whether the options of `patch` concern it."""
        return self.role in (None, "denoiser")

    def ops(self, options: Collection[Option] | None = None) -> dict[str, int]:
        """Lists those that some options need, or any."""
        chosen = (ops for name, ops in self.options.items() if options is None or name in options)
        return {name: version for ops in chosen for name, version in ops.items()}


class ModelFile(Model):
    format: Number
