"""The main job from end to end, through a hub that lasts as long as it does.

Run as a module, this is the user on the far side of that hub.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..bench.run import Bench
from ..build import Variant, default_backend
from ..build.importer import import_variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import Record
from ..formats.results import EAGER, OURS
from ..hub import require_extra
from ..loading.resolver import Resolution
from ..packages.registry import Op, Registry, with_dependencies
from ..support.console import one_bar, out, progress, step_done
from ..verify import verify
from . import tables

Proved = tuple[Op, Variant, Record]
_VERBOSE = "--verbose"


def run(ops: Sequence[Op], device: Backend, *, verbose: bool = False) -> None:
    ops = _shown(ops, verbose)
    out.print("1. Build each package, and check its claims on this machine", style="bold")
    proved = _prove(ops, device, verbose)
    tables.show_checks([record for _, _, record in proved])
    if verbose:
        tables.show_ops(ops)

    out.print("\n2. Publish them", style="bold")
    with tempfile.TemporaryDirectory() as folder, _published(proved, Path(folder)) as settings:
        out.print("\n3. Load them with the stock kernels.get_kernel, and run", style="bold")
        sys.stdout.flush()
        command = [
            sys.executable,
            "-m",
            __name__,
            str(ops[-1].registry.path),
            *[_VERBOSE] * verbose,
        ]
        ours = {"HF_HOME": f"{folder}/home", "KERNELS_CACHE": f"{folder}/kernels", **settings}
        # None of the user's tokens or overrides reaches this hub.
        theirs = ("HF_", "HUGGING", "LOCAL_KERNELS", "SAMEBITS_HUB_")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        if subprocess.run(command, env=kept | ours).returncode:
            raise SamebitsError("the kernels could not be loaded and run")


def _shown(ops: Sequence[Op], verbose: bool) -> list[Op]:
    """Orders the packages to show. The last is the model that most devices have proved.

    Its ops fit one screen. A registry that has no model shows all of its packages.
    """
    last = max(reversed(ops), key=lambda op: (bool(op.entry.model), len(op.verified_records())))
    others = [op for op in ops if op != last and (verbose or not last.entry.model)]
    return with_dependencies([*others, last])


def _prove(ops: Sequence[Op], device: Backend, verbose: bool) -> list[Proved]:
    resolution = Resolution(ops, device, pinned=False, options=None)
    proved = []
    with one_bar(resolution.steps, quiet=not verbose):
        for op, variant in resolution.variants():
            progress(f"Checking {op.name}")
            record = verify(op, variant, import_variant(variant), device, quick=True)
            step_done()
            if verbose or op.status(record) != "verified":
                tables.show_record(record)
            if op.status(record) != "verified":
                raise VerificationError(f"{op.name} does not hold on this machine")
            proved.append((op, variant, record))
    return proved


@contextmanager
def _published(proved: Sequence[Proved], folder: Path) -> Iterator[dict[str, str]]:
    """Gives the environment in which the stock loader finds the kernels."""
    try:
        require_extra("dulwich", "huggingface-hub", "pyelftools", "starlette", "uvicorn")
    except SamebitsError as error:
        out.print(f"Skipped: {error}. LOCAL_KERNELS stands in for the hub.", style="yellow")
        paths = (f"{op.repo_id}={variant.path}" for op, variant, _ in proved)
        yield {"LOCAL_KERNELS": ":".join(paths), "HF_HUB_OFFLINE": "1"}
        return
    from ..hub.client import Repository
    from ..hub.server import Hub
    from ..publish.release import assemble
    from ..publish.upload import Upload

    token, repo_ids = secrets.token_hex(), {op.name: op.repo_id for op, _, _ in proved}
    with Hub(folder / "hub", token).in_background() as url:
        for op, variant, record in proved:
            release = assemble(op, [(variant, [record])], repo_ids)
            Upload(release, Repository(url, op.repo_id, token), None).send()
        out.print(f"They are on a temporary hub at {url}.")
        yield {"HF_ENDPOINT": url, "HF_HUB_DISABLE_PROGRESS_BARS": "1", "NO_PROXY": "127.0.0.1"}


def _load_and_run(registry: Registry, verbose: bool) -> None:
    import kernels

    device = default_backend()
    ops = _shown(registry.select(None), verbose)
    for op in ops:
        module = kernels.get_kernel(
            op.repo_id, version=op.version, backend=device, trust_remote_code=True
        )
        if verbose or op == ops[-1]:
            variant = Variant.open(Path(module.__file__).parent)
            bench = Bench(op.package, variant, module, device, brief=True)
            with one_bar(1, quiet=not verbose):
                results = bench.run()
            if verbose:
                tables.show_results(results)
    ours, stock = (next(r for r in results if r.impl == name) for name in (OURS, EAGER))
    differ, total = bench.bytes_unlike_eager[ours.wl.name]
    title = op.entry.model.title if op.entry.model else op.name
    out.print(f"{title} with random inputs ({ours.wl.name}), on {ours.env.device}:")
    out.print(
        f"stock {stock.ms:.2f} ms, samebits {ours.ms:.2f} ms; {differ:,} of {total:,} bytes differ",
        style="bold",
    )


if __name__ == "__main__":
    try:
        _load_and_run(Registry(Path(sys.argv[1])), _VERBOSE in sys.argv[2:])
    except SamebitsError as error:
        sys.exit(f"error: {error}")
