"""Has torch.compile capture what eager runs, and capture it again when a setting changes."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path

from torch import Tensor
from torch.fx import GraphModule

from ..formats.variant import PROVENANCE
from ..hosts.torch_settings import settings_read_by_tracing
from ..support.dynamo_private import guard
from .graphs import parts_of
from .patterns import op_named

COMPILER = "exact-inductor"

# For a compiler these only skip logs, caches and other things that it cannot trace.
_KEEP_BYTES = (
    *("samebits.", "kernels.", "diffusers.utils.", "diffusers.hooks.group_offloading."),
    *("transformers.utils.", "transformers.cache_utils.", "transformers.pytorch_utils."),
    *("transformers.modeling_utils.", "transformers.integrations.hub_kernels."),
)
_PASSES_THE_QUESTION_ON = "transformers.utils.import_utils"

# Files that mark a built package as ours. Nix's builds lack the first.
_MARKS = (PROVENANCE, "*/_call.py", "*/_steps/interface.py")

is_as_eager = ContextVar("is_as_eager", default=False)


@contextmanager
def as_eager() -> Iterator[None]:
    """Surrounds the capture of a frame, and the backend's call for its graph."""
    token = is_as_eager.set(True)
    try:
        with op_named(COMPILER).capturing_as_eager(_keeps_bytes):
            yield
    finally:
        is_as_eager.reset(token)


def guard_settings(graph: GraphModule) -> None:
    """Ties the graph to torch's settings, since tracing picks kernels by them once and for all."""
    parts = parts_of(graph)
    values = (node.meta.get("example_value") for part in parts for node in part.graph.nodes)
    has_attention = any("attention" in part.code for part in parts)
    read = settings_read_by_tracing if has_attention else _settings_without_attention
    for device in {value.device.type for value in values if isinstance(value, Tensor)}:
        guard(partial(read, device), f"torch's settings that pick kernels on {device}")


def _settings_without_attention(device: str) -> dict[str, object]:
    """Leaves out the order of attention's kernels, which torch changes at its first attention."""
    settings = settings_read_by_tracing(device)
    settings.pop("SDPA priority", None)
    return settings


def _keeps_bytes(callers: Iterable[tuple[str, str]]) -> bool:
    """Tells whether the code that asks if it is being compiled is known to keep eager's bytes."""
    for module, function in callers:
        if module == _PASSES_THE_QUESTION_ON and function.startswith("is_"):
            continue
        folders = getattr(sys.modules.get(module.partition(".")[0]), "__path__", ())
        return f"{module}.".startswith(_KEEP_BYTES) or any(map(_is_our_build, folders))
    return False


@cache
def _is_our_build(folder: str) -> bool:
    return any(any(Path(folder).glob(mark)) for mark in _MARKS)
