import functools
import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from samebits import SamebitsError
from samebits.build import build, default_backend
from samebits.build.importer import import_variant
from samebits.build.toolchain import find_nvcc
from samebits.cli import main
from samebits.formats.registry import Contents
from samebits.packages.registry import Registry
from samebits.support.cache import cache_dir

ROOT = Path(__file__).parents[1]
HUB_REQUESTS = []
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
USERS_ENVIRONMENT = dict(os.environ)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        HUB_REQUESTS.append(self.path)
        self.send_error(404)

    do_HEAD = do_POST = do_GET


def pytest_configure(config):
    """Gives the run a cache and a loopback hub of its own, before huggingface_hub is imported."""
    if config.getoption("numprocesses", None):
        return  # This process only starts workers, which must inherit the user's environment.
    hub = http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyHub)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    cache = tempfile.TemporaryDirectory(prefix="samebits-test-")
    config.add_cleanup(hub.shutdown)
    config.add_cleanup(cache.cleanup)
    for name in list(os.environ):
        if name.startswith(("LOCAL_KERNELS", "KERNELS_CACHE", "HF_", "SAMEBITS_HUB_")):
            del os.environ[name]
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


@pytest.fixture(scope="session", autouse=True)
def shared_builds(request, tmp_path_factory):
    """Workers share what they compile. Tests clear the rest of a cache, so that stays apart."""
    if hasattr(request.config, "workerinput"):
        cache_dir().mkdir(exist_ok=True)
        for name in ("builds", "controls", "locks"):
            shared = tmp_path_factory.getbasetemp().parent / name
            shared.mkdir(exist_ok=True)
            (cache_dir() / name).symlink_to(shared)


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
def gather(gather_variant):
    """The op, through the stock loader."""
    return import_variant(gather_variant)


@pytest.fixture(scope="session")
def kernel(registry):
    """Any op by its name, through the stock loader."""

    @functools.cache
    def load(name):
        package = registry.op(name).package
        return import_variant(build(package, default_backend()))

    return load


@pytest.fixture(scope="session")
def layer_repo(registry):
    """A layer of an op, as `kernelize` takes it."""
    from kernels import LocalLayerRepository

    def make(name, layer):
        variant = build(registry.op(name).package, default_backend())
        return LocalLayerRepository(variant.path, layer_name=layer)

    return make


def downloaded(model):
    """The folder of a real model. Its download alone uses the hub that the user has set."""
    script = (
        "from huggingface_hub import snapshot_download as get;"
        f"print(get({model!r}, allow_patterns=['*.json', '*.txt', 'model.safetensors'],"
        " ignore_patterns=['*/*']))"
    )
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=USERS_ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"could not download {model}: {done.stderr.strip().splitlines()[-1]}")
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="session")
def smollm():
    return downloaded(MODEL)


@pytest.fixture(scope="session")
def resnet():
    """timm needs a torchvision that fits torch, so the tests do not install it."""
    timm = pytest.importorskip("timm")
    weights = f"{downloaded('timm/resnet18.a1_in1k')}/model.safetensors"
    return timm.create_model("resnet18", checkpoint_path=weights).eval()


@pytest.fixture
def checkout(tmp_path, monkeypatch, registry):
    """A registry of adaln-row-gather alone, to damage, as the working directory."""
    root = tmp_path / "check out"
    for folder in ("kernels/_shared", "kernels/adaln-row-gather"):
        shutil.copytree(ROOT / folder, root / folder, symlinks=True)
    ops = {"adaln-row-gather": registry.contents.ops["adaln-row-gather"]}
    Contents(ops=ops).write(root / "registry.yaml")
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
def unchecked(checkout, cli, gather):
    """That registry with no records, and a cache with the build but no earlier check."""
    shutil.rmtree(checkout.op / "evidence/records")
    shutil.rmtree(cache_dir() / "checks", ignore_errors=True)
    cli("sync")
    return checkout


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


@pytest.fixture
def without_grad():
    with torch.no_grad():
        yield
