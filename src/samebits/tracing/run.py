"""What `trace` returns."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from ..errors import SamebitsError
from ..formats.trace import Trace, write_trace
from ..loading import get_kernel
from ..patching.target import Target
from ..support.forks import LOADING


@cache
def digest_function() -> Callable[..., Any]:
    """Returns the digest op. Looking it up takes longer than tracing a few blocks."""
    digest: Callable[..., Any] = get_kernel("tensor-digest", version=1).digest
    return digest


class Run:
    """Records inside its `with` block. Afterwards it holds only digests, to save and compare."""

    def __init__(self, model: Any) -> None:
        Target.of(model)  # It refuses anything else.
        self._model = model
        self._recording = ExitStack()
        self._read_back: Callable[[], Trace] | None = None

    def __enter__(self) -> Self:
        if self._model is None:
            raise SamebitsError("a run records once; call samebits.trace again")
        digest = digest_function()
        with LOADING:
            from .recorder import recording  # It imports torch.
        log = self._recording.enter_context(recording(self._model, digest))
        self._recording.callback(setattr, self, "_read_back", log.read_back)
        self._model = None
        return self

    def __exit__(self, *error: object) -> None:
        self._recording.close()

    @cached_property
    def trace(self) -> Trace:
        """Reads the digests back. Only now does the host wait for the GPU."""
        if self._read_back is None:
            stage = "ended" if self._model is None else "begun"
            raise SamebitsError(
                f"the run has not {stage}. Call the model inside "
                "`with samebits.trace(model) as run:`, and use the run after that block"
            )
        trace, self._read_back = self._read_back(), None
        return trace

    def save(self, path: str | os.PathLike[str]) -> None:
        write_trace(Path(path), self.trace)
