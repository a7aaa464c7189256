"""Ops, records and timings as a person reads them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table
from rich.text import Text

from ..console import out
from ..record import Record, Verdict
from ..registry import Op

if TYPE_CHECKING:
    from ..bench.results import Result

_STYLES = {"verified": "green", "passed": "green", "failed": "red"}


def show_ops(ops: Sequence[Op]) -> None:
    for op in ops:
        out.print(f"{op.name}, version {op.version} ({op.repo_id})", style="bold")
        for name, function in op.entry.functions.items():
            out.print(f"  {name}, against {function.reference}")
            kinds = defaultdict(list)
            for claim in function.claims:
                scope = [
                    *(claim.devices if claim.devices != op.entry.backends else ()),
                    *(claim.dtypes or ()),
                ]
                for tensor in claim.tensors:
                    kinds[tensor].append(claim.kind + (f" ({', '.join(scope)})" if scope else ""))
            tensors = defaultdict(list)
            for tensor, claims in kinds.items():
                tensors[", ".join(claims)].append(tensor)
            for claimed, names in tensors.items():
                out.print(f"    {', '.join(names)}: {claimed}")
        for device, status in op.statuses():
            out.print(Text.assemble(f"  {device}: ", _coloured(status, status)))


def show_record(record: Record) -> None:
    groups: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in record.claims:
        groups[f"claim: {verdict.check.partition(':')[0]}"].append(verdict)
    for verdict in record.faults:
        groups[f"faults: {verdict.check.partition(':')[0]}"].append(verdict)
    groups["controls that differ"] = record.controls

    table = _table("check", "passed", "failed", "skipped")
    for name, verdicts in groups.items():
        statuses = [verdict.status for verdict in verdicts]
        counts = {status: statuses.count(status) for status in ("passed", "failed", "skipped")}
        table.add_row(name, *(_coloured(str(n or ""), status) for status, n in counts.items()))
    out.print(table)

    skipped: dict[str, dict[str, None]] = defaultdict(dict)
    for verdict in (verdict for verdict in record.verdicts if verdict.status == "skipped"):
        skipped[verdict.detail][verdict.check] = None
    for reason, checks in skipped.items():
        out.print(f"skipped ({reason}): {'; '.join(checks)}", style="dim")
    for verdict in record.failures:
        out.print(f"FAILED {verdict}", style="red")
    status = record.status(record.source_hash)
    where = f"{record.op} on {record.environment.device}, {len(record.cases)} cases: "
    out.print(Text.assemble(where, _coloured(status, status)))


def show_results(results: Sequence["Result"]) -> None:
    eager = {result.wl.name: result for result in results if result.impl == "eager"}
    table = _table("", "ms", "wall ms", "x eager", "ceiling", "scratch MB", "differ")
    for name, baseline in eager.items():
        table.add_row(Text(name.replace(", ", " "), style="bold"))
        for result in (result for result in results if result.wl.name == name):
            table.add_row(
                f"  {result.impl}",
                f"{result.ms:.3f}",
                f"{result.lat_ms.p50:.3f}",
                f"{baseline.ms / result.ms:.2f}",
                f"{result.ceiling.share:.0%}",
                "" if result.scratch_bytes is None else f"{result.scratch_bytes / 1e6:.1f}",
                f"{result.corr.differ / result.corr.numel:.2%}" if result.corr.differ else "0",
            )
    out.print(table)
    ceilings = {result.ceiling.kind: result.ceiling.gb_per_s for result in results}
    measured = ", ".join(f"{kind} {rate:.0f} GB/s" for kind, rate in ceilings.items())
    out.print(f"{results[0].env.device}; ceilings: {measured}.")
    out.print("differ: elements unlike eager's. Ours were checked against the op's claims first.")


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first)
    for name in numbers:
        table.add_column(name, justify="right")
    return table


def _coloured(text: str, status: str) -> Text:
    return Text(text, style=_STYLES.get(status, "yellow"))
