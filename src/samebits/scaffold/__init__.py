"""`samebits new`: a small working op, or a model package, to start from."""

from pathlib import Path
from typing import Literal

from ..errors import SamebitsError
from ..packages.package import OPS
from ..packages.vendoring import SHARED, link
from .writing import NewPackage

Language = Literal["cuda", "triton", "python"]

# The template's folders that each takes.
_FOLDERS: dict[Language, list[str]] = {
    "cuda": ["all", "registered", "cuda"],
    "triton": ["all", "registered", "noarch", "triton"],
    "python": ["all", "registered", "noarch", "python"],
}
_SHARED_MODULES = ("_call.py", "_torch.py")
# The function has the op's name, and would hide one of these.
_TAKEN = ("call", "check", "functions", "name", "ops")


def create(name: str, org: str | None, language: Language = "cuda") -> Path:
    """Writes an op, and returns its folder. It overwrites nothing."""
    new = NewPackage.named(name, org, OPS)
    if name in _TAKEN:
        raise SamebitsError(f"the op's own code uses the name {name!r}; choose another")
    new.write(_FOLDERS[language], {})
    for module in _SHARED_MODULES:
        link(new.folder / "torch-ext" / new.python_name / module, new.root / SHARED / "op" / module)
    return new.register()
