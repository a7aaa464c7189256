"""The ops in `kernel-depends`, by name. Their repo ids name the org that published this build."""

import json
from pathlib import Path

from kernels import get_kernel_dep

_metadata = json.loads((Path(__file__).parents[1] / "metadata.json").read_text())

OPS = {
    entry["repo-id"].partition("/")[2]: get_kernel_dep(entry["repo-id"])
    for entry in _metadata["kernel-depends"]
}
