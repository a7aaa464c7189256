"""Ops, records and timings as a person reads them."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table
from rich.text import Text

from ..formats.manifest import Backend
from ..formats.record import Comparison, Record, Rival, Verdict
from ..packages.registry import Op
from ..support.console import out

if TYPE_CHECKING:
    from ..formats.results import Result

_NAMES_WIDTH = 44
_STYLES = {"verified": "green", "passed": "green", "same": "green", "failed": "red"}


def show_summary(ops: Sequence[Op]) -> None:
    """Prints each package's versions and the newest one's status. Those alike share their lines."""
    by_name: dict[str, list[Op]] = defaultdict(list)
    for op in ops:
        by_name[op.name].append(op)
    table = _table("package")
    for name in ("kind", "version", "cpu", "gpu"):
        table.add_column(name)
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for *earlier, op in by_name.values():
        versions = [f"{v.version}{' pinned' * bool(v.entry.published)}" for v in (op, *earlier)]
        state = ", ".join(versions), _status(op, "cpu"), _status(op, "cuda")
        groups["model" if op.entry.model else "op", *state].append(op.name)
    for (kind, *alike), names in groups.items():
        lines = textwrap.fill(", ".join(names), _NAMES_WIDTH, break_on_hyphens=False)
        table.add_row(lines, kind, *(_coloured(each, each) for each in alike))
    out.print(table)
    out.print("\n`samebits list NAME` shows its claims and devices, and --all every package's.")


def _status(op: Op, backend: Backend) -> str:
    """Sums up a backend's records. A failure hides a pass, and a pass hides a stale record."""
    found = {status for device, status in op.statuses() if (device == "cpu") == (backend == "cpu")}
    status = next((s for s in ("failed", "verified", "stale", "untested") if s in found), "")
    if status == "verified" and any(backend in devices for devices in op.unproved().values()):
        status = "partly verified"
    return status


def show_ops(ops: Sequence[Op]) -> None:
    """Prints each version's claims, its pin and its status on each device."""
    for op in ops:
        out.print(f"{op.name}, version {op.version} ({op.repo_id})", style="bold")
        unproved = op.unproved()
        for name, function in op.entry.functions.items():
            out.print(f"  {name}, against {function.reference}")
            kinds = defaultdict(list)
            for claim in function.claims:
                scope = [
                    *(claim.devices if claim.devices != op.entry.backends else ()),
                    *(claim.dtypes or ()),
                    *(f"except with {trait}" for trait in claim.unless or ()),
                ]
                for tensor in claim.tensors:
                    skipped = dict.fromkeys(unproved.get((name, claim.kind, tensor), ()))
                    notes = scope + [f"NOT PROVED on {device}" for device in skipped]
                    kinds[tensor].append(claim.kind + (f" ({', '.join(notes)})" if notes else ""))
            tensors = defaultdict(list)
            for tensor, claims in kinds.items():
                tensors[", ".join(claims)].append(tensor)
            for claimed, names in tensors.items():
                out.print(f"    {', '.join(names)}: {claimed}")
        if pin := op.entry.published:
            out.print(f"  pinned to {pin.repo_id} at {pin.endpoint}, commit {pin.commit[:12]}")
        for device, status in op.statuses():
            out.print(Text.assemble(f"  {device}: ", _coloured(status, status)))


def show_checks(records: Sequence[Record]) -> None:
    table = _table("package", "cases", "checks passed", "skipped")
    for record in records:
        statuses = [verdict.status for verdict in record.verdicts]
        counts = len(record.cases), statuses.count("passed"), statuses.count("skipped")
        table.add_row(record.op, *map(str, counts))
    out.print(table)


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

    _show_grouped(record.verdicts, "skipped", "dim")
    alike: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
    for verdict in record.failures:
        alike[verdict.function, verdict.detail].append(verdict)
    for first, *others in alike.values():
        also = f"; likewise {', '.join(each.check for each in others)}" if others else ""
        out.print(f"FAILED {first}{also}", style="red")
    triton = record.environment.triton
    if triton and record.environment.device == "cpu" and "interpreted" not in triton:
        out.print(
            "note: Triton's kernels run on the CPU only with TRITON_INTERPRET=1", style="yellow"
        )
    status = record.status(record.source_hash)
    where = f"{record.op} on {record.environment.device}, {len(record.cases)} cases: "
    out.print(Text.assemble(where, _coloured(status, status)))
    for rival in record.against or ():
        _show_rival(rival)


def _show_rival(rival: Rival) -> None:
    stands_for = f", as {rival.function}" if rival.function else ""
    out.print(f"\n{rival.source}{stands_for}", style="bold")
    table = _table("case", "elements", "unlike reference", "max abs", "unlike ours", "max abs")
    for case in rival.cases:
        outputs = [t for name, t in case.tensors.items() if not name.endswith(".grad")]
        gradients = [t for name, t in case.tensors.items() if name.endswith(".grad")]
        for label, tensors in ((case.name, outputs), ("  gradients", gradients)):
            if tensors:
                table.add_row(
                    Text(label),
                    str(sum(t.vs_reference.numel for t in tensors)),
                    *_differences([t.vs_reference for t in tensors]),
                    *_differences([t.vs_samebits for t in tensors if t.vs_samebits]),
                )
    if rival.cases:
        out.print(table)
    verdicts = [*rival.claims, *rival.faults]
    _show_grouped(verdicts, "skipped", "dim")
    _show_grouped(verdicts, "failed", "yellow")
    out.print(Text.assemble(_coloured(rival.status, rival.status), f": {rival.detail}"))


def _show_grouped(verdicts: Sequence[Verdict], status: str, style: str) -> None:
    by_detail: dict[str, dict[str, None]] = defaultdict(dict)
    for verdict in (verdict for verdict in verdicts if verdict.status == status):
        by_detail[verdict.detail][verdict.check] = None
    for detail, checks in by_detail.items():
        out.print(f"{status} ({detail}): {'; '.join(checks)}", style=style)


def _differences(comparisons: Sequence[Comparison]) -> tuple[str, str]:
    differ = sum(comparison.differ for comparison in comparisons)
    return str(differ), f"{max(c.max_abs for c in comparisons):.2g}" if differ else ""


def show_results(results: Sequence["Result"]) -> None:
    eager = {result.wl.name: result for result in results if result.impl == "eager"}
    table = _table("", "ms", "wall ms", "x eager", "ceiling", "scratch MB", "differ")
    for name, baseline in eager.items():
        table.add_row(Text(name.replace(", ", " "), style="bold"))
        for result in (result for result in results if result.wl.name == name):
            if not result.lat_ms:
                table.add_row(f"  {result.impl}", _coloured("failed", "failed"))
                continue
            corr = result.corr
            table.add_row(
                f"  {result.impl}",
                f"{(result.device_ms or result.lat_ms).p50:.4f}",
                f"{result.lat_ms.p50:.4f}",
                f"{baseline.ms / result.ms:.2f}",
                f"{result.ceiling.share:.0%}" if result.ceiling else "",
                "" if result.scratch_bytes is None else f"{result.scratch_bytes / 1e6:.1f}",
                "" if not corr else f"{corr.differ / corr.numel:.2%}" if corr.differ else "0",
            )
    out.print(table)
    for result in (result for result in results if result.err):
        out.print(f"{result.impl} failed on {result.wl.name}: {result.err}", style="yellow")
    ceilings = {r.ceiling.kind: r.ceiling.gb_per_s for r in results if r.ceiling}
    measured = ", ".join(f"{kind} {rate:.0f} GB/s" for kind, rate in ceilings.items())
    out.print(results[0].env.device + (f"; ceilings: {measured}." if measured else ""))
    out.print("differ: elements unlike eager's. Ours were checked against the op's claims first.")


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first)
    for name in numbers:
        table.add_column(name, justify="right")
    return table


def _coloured(text: str, status: str) -> Text:
    return Text(text, style=_STYLES.get(status, "yellow"))
