"""`samebits new`, and an author's registry beside the shipped one."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hubs import STOCK_LOAD, python, tips
from kernels import _rust

import samebits
from samebits.build import build, default_backend
from samebits.loading.resolver import resolve
from samebits.packages.registry import Registry
from samebits.verify import describe_environment

ROOT = Path(__file__).parents[2]
NEEDS_SWIGLU = 'kernel-depends = [{ repo-id = "samebits/swiglu", version = 1 }]\nedition'
FIXED_ID = 'import kernels\nkernels.get_kernel_dep("samebits/swiglu")\n__all__'
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")
    return tmp_path / "own"


@pytest.mark.parametrize("language", ["", "--triton", "--python"])
def test_a_new_op_goes_from_an_empty_folder_to_a_stock_loader(own, hub, cli, tmp_path, language):
    for command in (f"new fresh-op {language}", "check", "build", "verify --record", "check"):
        assert cli(*command.split()).code == 0
    assert cli("publish", "--endpoint", hub.url).code == 0
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home", "HF_HUB_DISABLE_XET": None}
    load = STOCK_LOAD.replace("my_op", "fresh_op").replace("cpu", default_backend())
    assert python(load.format("my-org/fresh-op"), **settings) == "10.0\n"
    op = samebits.get_kernel("fresh-op", registry=".")
    assert op.fresh_op(*[torch.ones(1, 1)] * 3) == 2
    with pytest.raises(ValueError, match=r"b is .*\(1, 2\)"):
        op.fresh_op(*(torch.ones(1, width, device="meta") for width in (1, 2, 1)))

    assert [path for path in Path(op.__file__).parent.rglob("*") if path.is_symlink()] == []
    assert _rust.Build.open("kernels/fresh-op")
    written = own.glob("kernels/fresh-op/**/*")
    assert [p for p in written if p.is_file() and b"mul_add" in p.read_bytes().lower()] == []
    for check in (["check"], ["format", "--check"]):
        command = [sys.executable, "-m", "ruff", *check, "--config", ROOT / "pyproject.toml"]
        subprocess.run(command, check=True)


@pytest.mark.nvcc
def test_a_new_op_compiles_for_cuda(project, cli):
    assert cli("build", "my-op", "--arch", "9.0", "--out", "narrow").code == 0
    assert "narrowed to 9.0 by --arch" in cli("publish", "my-op", "--from", "narrow").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["my-op"], "has my-op already"),
        (["My_Op"], "cannot name a package"),
        (["../up"], "cannot name a package"),
        (["lambda"], "a word of Python's"),
        (["call"], "uses the name 'call'"),
        (["other", "--triton", "--python"], "choose one of"),
        (["other", "--org", "a/b"], "--org is 'a/b'"),
    ],
)
def test_new_refuses_and_writes_nothing(project, cli, arguments, message):
    before = sorted(project.root.rglob("*"))
    assert message in cli("new", *arguments).err
    assert sorted(project.root.rglob("*")) == before


@needs_triton
def test_the_triton_kernel_holds_under_the_interpreter(own, cli):
    cli("new", "in-triton", "--triton")
    command = "['verify', '--quick', '--json', '--device', 'cpu']"
    printed = python(f"import samebits.cli; samebits.cli.main({command})", TRITON_INTERPRET=1)
    assert json.loads(printed)[0]["environment"]["triton"].endswith(", interpreted")


def test_a_record_names_triton_and_its_interpreter_proves_nothing_for_a_gpu(own, cli, monkeypatch):
    cli("new", "in-triton", "--triton")
    package, runtime = Registry(own).op("in-triton").package, SimpleNamespace(interpret=False)
    triton = SimpleNamespace(__version__="3.9", knobs=SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "triton", triton)
    variant = build(package, "cpu")
    assert describe_environment(package.spec, "cpu", None, variant).triton == "3.9"
    runtime.interpret = True
    with pytest.raises(samebits.SamebitsError, match="interpreter is on, and proves nothing"):
        describe_environment(package.spec, "cuda", None, variant)


def test_an_early_loader_finds_the_same_function_in_the_compatibility_folder(project):
    assert json.loads((project.variant / "metadata.json").read_text())["kernels-minver"]
    script = f"import sys, torch; sys.path.insert(0, {str(project.variant)!r}); import my_op\n"
    assert python(f"{script}print(my_op.my_op(*torch.ones(3, 1, 1)).item())") == "2.0\n"


def test_get_kernel_in_an_authors_folder_names_the_keyword(project):
    with pytest.raises(samebits.SamebitsError, match=f"pass registry='{project.root}'"):
        samebits.get_kernel("my-op")


@pytest.fixture
def own_model(own, cli, edit, monkeypatch):
    """The shipped model package under another name. The ops that it needs stay the shipped ones."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    cli("new", "mine", "--python", "--org", "acme")
    folder = own / "kernels/own-model"
    shutil.copytree(ROOT / "torch-ext/minimax_h3", folder / "torch-ext/own_model")
    (folder / "evidence").mkdir()
    for name in ("build.toml", "model.toml", "CARD.md", "evidence/spec.py"):
        shutil.copy(ROOT / name, folder / name)
    edit(folder / "build.toml", '"minimax-h3"', '"own-model"')
    edit(folder / "build.toml", "samebits/minimax-h3", "acme/own-model")
    assert cli("sync").code == 0
    return own


@pytest.mark.slow
def test_an_authors_op_their_model_package_and_the_shipped_ones_share_a_process(own_model, capsys):
    function = Registry(own_model).op("own-model").spec.function("layers")
    draw = samebits.spec.Draw("", torch.device("cpu"), portable=True)
    arguments = function.cases[0].make(draw)
    expected = function.reference(**arguments)[0]
    report = samebits.patch(arguments["setting"].model, registry=own_model)
    assert "Checking own-model" in capsys.readouterr().err
    assert report.unfused == {}
    assert torch.equal(
        function.reference(**arguments)[0].view(torch.uint8), expected.view(torch.uint8)
    )
    assert samebits.get_kernel("mine", registry=own_model).mine
    assert samebits.get_kernel("swiglu", registry=own_model) is samebits.get_kernel("swiglu")


def test_a_shipped_op_is_published_beside_the_package_that_needs_it(own, hub, cli, edit, tmp_path):
    cli("new", "my-op", "--python", "--org", "acme")
    edit(own / "kernels/my-op/build.toml", "edition", NEEDS_SWIGLU)
    cli("sync")
    before = sorted((p, p.stat().st_mtime) for p in ROOT.glob("kernels/swiglu/evidence/*/*"))
    shipped = (ROOT / "registry.yaml").read_bytes()
    assert cli("publish", "--endpoint", hub.url).code == 0
    assert "v1" in tips(hub, "acme/swiglu")
    assert (
        sorted((p, p.stat().st_mtime) for p in ROOT.glob("kernels/swiglu/evidence/*/*")) == before
    )
    assert (ROOT / "registry.yaml").read_bytes() == shipped
    load = STOCK_LOAD.replace("cpu", default_backend()).format("acme/my-op")
    assert python(load, HF_ENDPOINT=hub.url, HF_HOME=tmp_path / "home") == "10.0\n"
    assert "Verifying" not in cli("publish").err

    cli("new", "swiglu", "--python")
    *needed, _ = resolve(Registry(own).op("my-op"), default_backend(), pinned=True)
    assert [(op.registry.root, op.pin.repo_id) for op, _ in needed] == [(ROOT, "acme/swiglu")]
    assert "has the name of a shipped op" in cli("publish", "swiglu", "--endpoint", hub.url).err
    assert "has the name of a shipped op" in cli("check").err


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("CARD.md", "library_name: kernels", "", "must begin with front matter"),
        ("CARD.md", "license:", "license: [", "its front matter"),
        (
            "evidence/spec.py",
            "import torch\n",
            "import torch\nopen(__file__.replace('spec', 'bench')).close()\n",
            "is published alone",
        ),
        ("torch-ext/my_op/__init__.py", "__all__", FIXED_ID, "published as acme/swiglu"),
    ],
)
def test_check_finds_what_publish_refuses(own, hub, cli, edit, file, old, new, message):
    cli("new", "my-op", "--python", "--org", "acme")
    edit(own / "kernels/my-op/build.toml", "edition", NEEDS_SWIGLU)
    assert (cli("sync").code, cli("check").code) == (0, 0)
    edit(own / "kernels/my-op" / file, old, new)
    cli("sync")
    for result in (cli("check"), cli("publish", "--endpoint", hub.url)):
        assert (result.code, message in " ".join(result.err.split())) == (1, True)


def test_code_that_names_a_dependency_by_an_id_that_will_change_is_refused(project, hub, cli, edit):
    module = project.root / "kernels/on-top/torch-ext/on_top/__init__.py"
    edit(module, 'needed["repo-id"]', '"acme/my-op"')
    cli("build", "on-top", "--backend", "cpu", "--out", "builds")
    result = cli("publish", "on-top", "--from", "builds", "--org", "team", "--endpoint", hub.url)
    assert "names acme/my-op, which is published as team/my-op" in result.err
