"""`samebits new`: a small working op to start from, and a registry for it if there is none."""

import keyword
import re
import tempfile
from pathlib import Path
from typing import Literal

from ..errors import SamebitsError
from ..formats.manifest import NAME_PATTERN, check_org
from ..formats.registry import FILE_NAME
from ..packages import upkeep
from ..packages.locate import nearest_folder, start_registry
from ..packages.package import OPS
from ..packages.registry import Registry
from ..packages.vendoring import SHARED, copy_shipped, link
from ..support.files import files_in, write_atomic
from ..support.platforms import require_linux

TEMPLATE = Path(__file__).with_name("template")
DEFAULT_ORG = "my-org"


Language = Literal["cuda", "triton", "python"]

# The template's folders that each takes. A later one's file replaces an earlier one's.
_FOLDERS: dict[Language, list[str]] = {
    "cuda": ["all", "registered", "cuda"],
    "triton": ["all", "registered", "noarch", "triton"],
    "python": ["all", "registered", "noarch", "python"],
}
_SHARED_MODULES = ("_call.py", "_torch.py")
# The function has the op's name, and would hide one of these.
_TAKEN = ("call", "check", "functions", "name", "ops")


def create(name: str, org: str | None, language: Language = "cuda") -> Path:
    """Returns the package's folder. It overwrites nothing."""
    require_linux()
    python_name = name.replace("-", "_")
    if not re.fullmatch(NAME_PATTERN, name) or "--" in name or len(name) > 64:
        raise SamebitsError(f"{name!r} cannot name an op; use lower-case words, as in my-op")
    if keyword.iskeyword(python_name):
        raise SamebitsError(f"{name!r} is a word of Python's; choose another name")
    if python_name in _TAKEN:
        raise SamebitsError(f"the op's own code uses the name {name!r}; choose another")
    check_org(org)
    root = nearest_folder() or Path.cwd()
    ops = Registry(root).contents.ops if (root / FILE_NAME).exists() else {}
    folder = root / OPS / name
    if folder.exists() or name in ops:
        raise SamebitsError(f"{root} has {name} already; choose another name")
    org = org or next((entry.repo_id.partition("/")[0] for entry in ops.values()), DEFAULT_ORG)

    copy_shipped(root, SHARED)
    # Beside the packages rather than among them, so that no half-written one is ever seen.
    with tempfile.TemporaryDirectory(dir=root, prefix=".new-") as staging:
        for part in (TEMPLATE / each for each in _FOLDERS[language]):
            for template in files_in(part, "**/*.in"):
                relative = str(template.relative_to(part).with_suffix(""))
                text = template.read_text().replace("@NAME@", name).replace("@ORG@", org)
                path = Path(staging, name, relative.replace("PYTHON_NAME", python_name))
                write_atomic(path, text.replace("@PYTHON_NAME@", python_name))
        Path(staging, name).rename(folder)
    for module in _SHARED_MODULES:
        link(folder / "torch-ext" / python_name / module, root / SHARED / "op" / module)
    start_registry(root)
    upkeep.sync(Registry(root))
    return folder
