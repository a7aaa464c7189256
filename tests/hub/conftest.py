import contextlib
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hubs import TOKEN, running

from samebits.cli import main

ON_TOP = {
    "build.toml": """
[general]
name = "on-top"
version = 1
edition = 6
license = "Apache-2.0"
backends = ["cpu", "cuda"]
kernel-depends = [{repo-id = "acme/my-op", version = 1}]

[general.hub]
repo-id = "acme/on-top"

[torch-noarch]
""",
    "torch-ext/on_top/__init__.py": """
import json
from pathlib import Path

from kernels import get_kernel_dep

(needed,) = json.loads(Path(__file__).with_name("metadata.json").read_text())["kernel-depends"]
below = get_kernel_dep(needed["repo-id"])
my_op = below.my_op
""",
}


def succeed(*arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(list(arguments))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_HUB_TOKEN", TOKEN)
    with running(tmp_path / "hub") as hub:
        yield hub


@pytest.fixture(scope="session")
def proved_project(tmp_path_factory):
    """What `samebits new` makes in an empty folder, and a pure-Python package that needs it."""
    root = tmp_path_factory.mktemp("project")
    with contextlib.chdir(root):
        succeed("new", "my-op", "--org", "acme")
        top = root / "kernels/on-top"
        shutil.copytree(root / "kernels/my-op/evidence", top / "evidence")
        shutil.copy(root / "kernels/my-op/CARD.md", top)
        for relative, text in ON_TOP.items():
            (top / relative).parent.mkdir(parents=True, exist_ok=True)
            (top / relative).write_text(text)
        succeed("sync")
        succeed("build", "on-top", "--backend", "cpu", "--out", "builds")
        succeed("verify", "--from", "builds", "--device", "cpu", "--record")
    return root


@pytest.fixture
def project(proved_project, tmp_path, monkeypatch):
    """A copy of that to change, as the working directory, with nothing downloaded yet."""
    root = Path(shutil.copytree(proved_project, tmp_path / "project", symlinks=True))
    monkeypatch.chdir(root)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    downloads = Path(os.environ["SAMEBITS_CACHE"], "published")
    shutil.rmtree(downloads, ignore_errors=True)
    (variant,) = root.glob("builds/my-op/build/*")
    return SimpleNamespace(
        root=root,
        registry=root / "registry.yaml",
        op=root / "kernels/my-op",
        functions=root / "kernels/my-op/torch-ext/my_op/functions.py",
        variant=variant,
        downloads=downloads,
    )


@pytest.fixture
def publish(project, hub, cli):
    def run(*arguments, builds="builds"):
        return cli("publish", "--from", builds, "--endpoint", hub.url, *(arguments or ["my-op"]))

    return run
