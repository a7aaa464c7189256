"""What a model carries from one call to the next, which would make two runs incomparable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import SamebitsError
from ..hosts.diffusers import stateful
from ..patching.forward_wrappers import counts_steps
from .values import unlike

_ABSENT = object()


def refuse_caches(modules: Mapping[str, Any]) -> None:
    for name, module in modules.items():
        for hook in stateful([module]):
            raise SamebitsError(
                f"{name or 'the model'} has the hook {hook}, which keeps state between calls; "
                "measure the whole pipeline, or turn it off, as with model.disable_cache()"
            )
        if counts_steps(module):
            raise SamebitsError(
                "with exact_steps, what a call runs depends on the calls before it; "
                "measure the whole pipeline, or patch without that option"
            )


@dataclass(frozen=True)
class _Snapshot:
    """For a tensor, `memory` is where its values were. Offloading moves the tensor, not those."""

    value: Any
    memory: Tensor | None = None
    copy: Tensor | None = None

    @classmethod
    def of(cls, value: Any) -> "_Snapshot":
        return (
            cls(value, value.data, value.data.cpu().clone()) if _has_values(value) else cls(value)
        )

    def matches(self, now: Any) -> bool:
        if self.copy is not None and _has_values(now):
            return not unlike(self.memory if now is self.value else now.data, self.copy)
        if isinstance(now, int | float) and isinstance(self.value, int | float):
            return repr(now) == repr(self.value)
        return not any(isinstance(x, int | float) or _has_values(x) for x in (now, self.value))


class State:
    """The numbers and tensors among the modules' buffers and attributes, as they are now."""

    def __init__(self, modules: Mapping[str, Any]) -> None:
        self._tables = [
            (name, table, {key: _Snapshot.of(value) for key, value in table.items()})
            for name, module in modules.items()
            for table in (vars(module), module._buffers)
        ]

    def changed(self) -> str | None:
        """Returns the name of one that has changed since."""
        return next((name for name, *_ in self._changes()), None)

    def put_back(self) -> None:
        for _, table, key, snapshot in list(self._changes()):
            table[key] = snapshot.value
            if snapshot.value is _ABSENT:
                del table[key]
            elif snapshot.memory is not None and snapshot.copy is not None:
                snapshot.memory.copy_(snapshot.copy)

    def _changes(self) -> Iterator[tuple[str, dict[str, Any], str, _Snapshot]]:
        for name, table, before in self._tables:
            for key in table:
                if not (snapshot := before.get(key, _Snapshot(_ABSENT))).matches(table[key]):
                    yield f"{name}.{key}".lstrip("."), table, key, snapshot


def _has_values(value: Any) -> bool:
    return type(value) is Tensor and not (value.is_meta or value.is_sparse)
