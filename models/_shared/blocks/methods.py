"""A stock forward's helper methods, which a subclass or an instance may replace."""

import sys
from typing import Any, NamedTuple


class Method(NamedTuple):
    """One whose work a layer does. It is `name` of the class `kind` in the module `home`."""

    home: str
    kind: str
    name: str

    @property
    def code(self) -> str:
        return f"{self.home}:{self.kind}.{self.name}"

    def against(self, module: Any) -> str | None:
        stock = getattr(getattr(sys.modules[self.home], self.kind), self.name)
        if self.name in module.__dict__ or getattr(type(module), self.name) is not stock:
            return f"it has its own {self.name}"
        return None
