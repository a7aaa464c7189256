"""Writes a new package from templates, and a registry for it if there is none."""

import keyword
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SamebitsError
from ..formats.manifest import NAME_PATTERN, check_org
from ..formats.registry import FILE_NAME
from ..packages import upkeep
from ..packages.locate import nearest_folder, start_registry
from ..packages.package import FOLDERS
from ..packages.registry import Registry
from ..packages.vendoring import SHARED, copy_shipped
from ..support.files import files_in, write_atomic
from ..support.platforms import require_linux

TEMPLATE = Path(__file__).with_name("template")
DEFAULT_ORG = "my-org"


@dataclass(frozen=True)
class NewPackage:
    """One whose name is free in the registry at `root`."""

    name: str
    org: str
    root: Path
    folder: Path

    @classmethod
    def named(cls, name: str, org: str | None, among: str) -> "NewPackage":
        """Raises for a name that cannot be used. `among` is the folder of its kind of package."""
        require_linux()
        if not re.fullmatch(NAME_PATTERN, name) or "--" in name or len(name) > 64:
            raise SamebitsError(
                f"{name!r} cannot name a package; use lower-case words, as in my-op, "
                "with 2 to 64 characters"
            )
        if keyword.iskeyword(name):
            raise SamebitsError(f"{name!r} is a word of Python's; choose another name")
        check_org(org)
        root = nearest_folder() or Path.cwd()
        ops = Registry(root).contents.ops if (root / FILE_NAME).exists() else {}
        if name in ops or any((root / each / name).exists() for each in FOLDERS):
            raise SamebitsError(f"{root} has {name} already; choose another name")
        org = org or next((entry.repo_id.partition("/")[0] for entry in ops.values()), DEFAULT_ORG)
        return cls(name, org, root, root / among / name)

    @property
    def python_name(self) -> str:
        return self.name.replace("-", "_")

    def write(self, parts: Sequence[str], fields: Mapping[str, str]) -> None:
        """Fills in some folders of the template. A later one's file replaces an earlier one's."""
        fields = {"NAME": self.name, "ORG": self.org, "PYTHON_NAME": self.python_name, **fields}
        copy_shipped(self.root, SHARED)
        # Beside the packages rather than among them, so that no half-written one is ever seen.
        with tempfile.TemporaryDirectory(dir=self.root, prefix=".new-") as staging:
            for part in (TEMPLATE / each for each in parts):
                for template in files_in(part, "**/*.in"):
                    relative = str(template.relative_to(part).with_suffix(""))
                    path = Path(
                        staging, self.name, relative.replace("PYTHON_NAME", self.python_name)
                    )
                    write_atomic(path, filled(template, fields))
            self.folder.parent.mkdir(exist_ok=True)
            Path(staging, self.name).rename(self.folder)

    def register(self) -> Path:
        """Lists it in the registry, and returns its folder."""
        start_registry(self.root)
        upkeep.sync(Registry(self.root))
        return self.folder


def filled(template: Path, fields: Mapping[str, str]) -> str:
    return re.sub(r"@([A-Z_]+)@", lambda found: fields[found[1]], template.read_text())
