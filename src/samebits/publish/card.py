"""A repository's front page: the package's CARD.md, how to load it, and its evidence."""

import json
import re
from collections.abc import Sequence

import yaml

from ..errors import SamebitsError
from ..formats.documents import parse_yaml
from ..formats.record import Record
from ..hub.client import Repository, is_hugging_face
from ..packages.package import Package
from ..packages.registry import Op
from ..support.files import read_source


def read(package: Package) -> str:
    path = package.root / "CARD.md"
    text = read_source(path).decode(errors="replace") if path.is_file() else ""
    found = re.match(r"---\n(.*?)\n---\n", text, re.DOTALL)
    try:
        front = parse_yaml(found[1]) if found else None
    except (ValueError, yaml.YAMLError) as error:
        raise SamebitsError(f"{path}: its front matter: {' '.join(str(error).split())}") from None
    if not isinstance(front, dict) or front.get("library_name") != "kernels":
        raise SamebitsError(f"{path} must begin with front matter that has `library_name: kernels`")
    return text


def with_evidence(card: str, op: Op, repository: Repository, records: Sequence[Record]) -> str:
    # A CUDA build of torch would not look at the CPU's variant.
    only_cpu = all(record.environment.device == "cpu" for record in records)
    options = ", trust_remote_code=True" + ', backend="cpu"' * only_cpu
    lines = [
        card.rstrip(),
        "",
        "## Loading",
        "",
        "```python",
        *_choosing(repository.endpoint),
        "from kernels import get_kernel",
        "",
        f'op = get_kernel("{repository.repo_id}", version={op.version}{options})',
        "```",
        "",
        "## Evidence",
        "",
        f"Branch `v{op.version}` has these records in `evidence/records`, beside the spec that",
        "they were made from.",
        "",
        "| Variant | Digest | Device | torch | Cases | Checks passed | Skipped | Date |",
        "|---|---|---|---|---|---|---|---|",
        *sorted(set(map(_row, records))),
    ]
    return "\n".join(lines) + "\n"


def _choosing(endpoint: str) -> list[str]:
    """Writes the lines that point the snippet at this hub, and keep the user's token from it."""
    if is_hugging_face(endpoint):
        return []
    return [
        "import os",
        "",
        f'hub = os.environ["HF_ENDPOINT"] = {json.dumps(endpoint)}',
        'os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"',
        "",
        "from huggingface_hub import constants",
        "",
        "if constants.ENDPOINT != hub or not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:",
        '    raise RuntimeError("run these lines before huggingface_hub is imported")',
        "",
    ]


def _row(record: Record) -> str:
    statuses = [verdict.status for verdict in record.verdicts]
    cells = [
        record.build.variant,
        f"`{record.build.digest[:12]}`",
        record.environment.device,
        record.environment.torch,
        len(record.cases),
        statuses.count("passed"),
        statuses.count("skipped"),
        record.date,
    ]
    return f"| {' | '.join(map(str, cells))} |"
