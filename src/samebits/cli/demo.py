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
from ..build import Variant, build, default_backend, install
from ..build.importer import import_variant
from ..errors import SamebitsError, VerificationError
from ..formats.manifest import Backend
from ..formats.record import Record
from ..hub import require_extra
from ..packages.registry import Op, Registry
from ..support.cache import default_builds
from ..support.console import out
from ..verify import verify
from . import tables

Proved = tuple[Op, Variant, Record]


def run(ops: Sequence[Op], device: Backend) -> None:
    out.print("1. Build", style="bold")
    variants = [build(op.package, device) for op in ops]
    for op, variant in zip(ops, variants, strict=True):
        out.print(str(install(variant, default_builds() / op.name)))

    out.print("\n2. Prove each build on this machine", style="bold")
    proved = []
    for op, variant in zip(ops, variants, strict=True):
        record = verify(op, variant, import_variant(variant), device, quick=True)
        tables.show_record(record)
        if record.status(op.source_hash) != "verified":
            raise VerificationError(f"{op.name} does not hold on this machine")
        proved.append((op, variant, record))

    out.print("\n3. Publish", style="bold")
    with tempfile.TemporaryDirectory() as folder, _published(proved, Path(folder)) as settings:
        out.print("\n4. Load with the stock kernels.get_kernel, and run beside eager", style="bold")
        sys.stdout.flush()
        command = [sys.executable, "-m", __name__, str(ops[0].registry.path)]
        ours = {"HF_HOME": f"{folder}/home", "KERNELS_CACHE": f"{folder}/kernels", **settings}
        # None of the user's tokens or overrides reaches this hub.
        kept = {
            k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING", "LOCAL_K"))
        }
        if subprocess.run(command, env=kept | ours).returncode:
            raise SamebitsError("the kernels could not be loaded and run")

    out.print("\nWhat the registry has on record", style="bold")
    tables.show_ops(ops)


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
    from ..publish import Upload, assemble

    token, repo_ids = secrets.token_hex(), {op.name: op.repo_id for op, _, _ in proved}
    with Hub(folder / "hub", token).in_background() as url:
        for op, variant, record in proved:
            release = assemble(op, [(variant, [record])], repo_ids)
            pin = Upload(release, Repository(url, op.repo_id, token), None).send()
            out.print(f"{op.repo_id} at {url}, branch {release.branch}, commit {pin.commit[:12]}")
        yield {"HF_ENDPOINT": url, "HF_HUB_DISABLE_PROGRESS_BARS": "1", "NO_PROXY": "127.0.0.1"}


def _load_and_run(registry: Registry) -> None:
    import kernels

    device = default_backend()
    for op in registry.select(None):
        out.print(f'\nget_kernel("{op.repo_id}", version={op.version}, trust_remote_code=True)')
        module = kernels.get_kernel(
            op.repo_id, version=op.version, backend=device, trust_remote_code=True
        )
        variant = Variant.open(Path(module.__file__).parent)
        tables.show_results(Bench(op.package, variant, module, device, brief=True).run())


if __name__ == "__main__":
    try:
        _load_and_run(Registry(Path(sys.argv[1])))
    except SamebitsError as error:
        sys.exit(f"error: {error}")
