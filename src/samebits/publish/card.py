"""A repository's front page: the package's CARD.md, how to load it, and its evidence."""

import re
from collections.abc import Sequence

import yaml

from ..errors import SamebitsError
from ..formats.documents import parse_yaml
from ..formats.record import Record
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


def with_evidence(card: str, op: Op, repo_id: str, records: Sequence[Record]) -> str:
    lines = [
        card.rstrip(),
        "",
        "## Loading",
        "",
        "```python",
        "from kernels import get_kernel",
        "",
        f'op = get_kernel("{repo_id}", version={op.version}, trust_remote_code=True)',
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
