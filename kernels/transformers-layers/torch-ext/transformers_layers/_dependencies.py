"""The ops in `kernel-depends`. Their org is that of whoever has published this package."""

import json
from pathlib import Path

from kernels import get_kernel_dep

_needed = json.loads(Path(__file__).with_name("metadata.json").read_bytes())["kernel-depends"]
_ids = {each["repo-id"].partition("/")[2]: each["repo-id"] for each in _needed}

activations = get_kernel_dep(_ids["gated-activation"])
norms = get_kernel_dep(_ids["norm-modulate"])
rotary = get_kernel_dep(_ids["rotary"])
