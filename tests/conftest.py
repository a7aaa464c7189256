import http.server
import os
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from samebits import SamebitsError
from samebits.build import build, default_backend
from samebits.build.toolchain import find_nvcc
from samebits.cli import main
from samebits.load import import_variant
from samebits.registry import Registry

ROOT = Path(__file__).parents[1]
HUB_REQUESTS = []

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        HUB_REQUESTS.append(self.path)
        self.send_error(404)

    do_HEAD = do_POST = do_GET


def pytest_configure(config):
    """Gives the run a cache and a loopback hub of its own, before huggingface_hub is imported."""
    hub = http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyHub)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    cache = tempfile.TemporaryDirectory(prefix="samebits-test-")
    config.add_cleanup(hub.shutdown)
    config.add_cleanup(cache.cleanup)
    os.environ.pop("LOCAL_KERNELS", None)
    os.environ.update(
        HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
        HF_HOME=f"{cache.name}/hf",
        SAMEBITS_CACHE=f"{cache.name}/samebits",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("nvcc"):
        try:
            find_nvcc(torch.version.cuda)
        except SamebitsError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def hub_requests():
    HUB_REQUESTS.clear()
    return HUB_REQUESTS


@pytest.fixture(scope="session")
def registry():
    return Registry(ROOT)


@pytest.fixture(scope="session")
def package(registry):
    return registry.op("adaln-row-gather").package


@pytest.fixture(scope="session")
def gather_variant(package):
    return build(package, default_backend())


@pytest.fixture(scope="session")
def gather(package, gather_variant):
    """The op, through the stock loader."""
    return import_variant(package, gather_variant)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the registry and its packages to damage, as the working directory."""
    root = tmp_path / "check out"
    shutil.copytree(ROOT / "kernels", root / "kernels")
    shutil.copy(ROOT / "registry.yaml", root)
    monkeypatch.chdir(root)
    op = root / "kernels/adaln-row-gather"
    return SimpleNamespace(
        root=root,
        op=op,
        registry=root / "registry.yaml",
        manifest=op / "build.toml",
        cpu_record=next(op.glob("evidence/records/*-cpu-*.json"), None),
    )


@pytest.fixture
def edit():
    def replace(path, old, new):
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new, 1))

    return replace


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return run
