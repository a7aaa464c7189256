"""The arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .. import build as builder
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.locate import nearest_registry
from ..packages.registry import Op


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


Ops = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OP]...", help="By default every op. OP@N is its version N."),
]
DeviceOption = Annotated[Device | None, typer.Option(help="By default cuda if there is a GPU.")]
From = Annotated[
    Path | None, typer.Option("--from", metavar="DIR", help="Use the builds in DIR/OP/build.")
]
Save = Annotated[bool, typer.Option("--record", help="Save the results in the package.")]


def select(names: list[str] | None, *, to_write: bool = False) -> list[Op]:
    registry = nearest_registry(to_write=to_write)
    if not registry.contents.ops:
        raise SamebitsError(f"{registry.path} lists no op; add a package and run `samebits sync`")
    return registry.select(names)


def backend_of(chosen: Device | None) -> Backend:
    if chosen is None:
        return builder.default_backend()
    return "cuda" if chosen is Device.cuda else "cpu"


def device_of(chosen: Device | None) -> Backend:
    """Refuses a missing GPU before any time goes into a build."""
    from ..verify.environment import torch_device

    device = backend_of(chosen)
    torch_device(device)
    return device
