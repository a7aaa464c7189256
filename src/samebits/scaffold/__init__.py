"""`samebits new`: a small working op to start from, and a registry for it if there is none."""

import keyword
import re
import tempfile
from pathlib import Path

from ..errors import SamebitsError
from ..formats.manifest import NAME_PATTERN, check_org
from ..formats.registry import FILE_NAME, Contents
from ..packages import upkeep
from ..packages.locate import nearest_folder, shipped_path
from ..packages.package import OPS
from ..packages.registry import Registry
from ..packages.vendoring import SHARED
from ..support.files import files_in, write_atomic

TEMPLATE = Path(__file__).with_name("template")
DEFAULT_ORG = "my-org"


def create(name: str, org: str | None) -> Path:
    """Returns the package's folder. It overwrites nothing."""
    python_name = name.replace("-", "_")
    if not re.fullmatch(NAME_PATTERN, name) or "--" in name or len(name) > 64:
        raise SamebitsError(f"{name!r} cannot name an op; use lower-case words, as in my-op")
    if keyword.iskeyword(python_name):
        raise SamebitsError(f"{name!r} is a word of Python's; choose another name")
    check_org(org)
    root = nearest_folder() or Path.cwd()
    ops = Registry(root).contents.ops if (root / FILE_NAME).exists() else {}
    folder = root / OPS / name
    if folder.exists() or name in ops:
        raise SamebitsError(f"{root} has {name} already; choose another name")
    org = org or next((entry.repo_id.partition("/")[0] for entry in ops.values()), DEFAULT_ORG)

    for original in files_in(shipped_path().parent / SHARED, "*"):
        if not (root / SHARED / original.name).exists():
            write_atomic(root / SHARED / original.name, original.read_bytes())
    # Beside the packages rather than among them, so that no half-written one is ever seen.
    with tempfile.TemporaryDirectory(dir=root, prefix=".new-") as staging:
        for template in files_in(TEMPLATE, "**/*.in"):
            relative = str(template.relative_to(TEMPLATE).with_suffix(""))
            text = template.read_text().replace("@NAME@", name).replace("@ORG@", org)
            path = Path(staging, name, relative.replace("PYTHON_NAME", python_name))
            write_atomic(path, text.replace("@PYTHON_NAME@", python_name))
        Path(staging, name).rename(folder)
    if not (root / FILE_NAME).exists():
        Contents(ops={}).write(root / FILE_NAME)
    upkeep.sync(Registry(root))
    return folder
