"""The release workflow's commands, with the real Nix and a stand-in for the builder."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from flakes import commit_with_builder, needs_nix, settings, stand_in
from hubs import STOCK_LOAD, python, reseal

from samebits import SamebitsError
from samebits.build.toolchain import Nvcc
from samebits.cli import release_commands
from samebits.packages.registry import Registry

WORKFLOW = Path(__file__).parents[2] / ".github/workflows/release.yml"
MODEL = 'format = 1\ntitle = "On top"\nclasses = ["torch.nn.modules.linear:Linear"]\n'
pytestmark = needs_nix


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def repository(project, tmp_path, monkeypatch, cli):
    """In git, with no records or builds. on-top is a model package at its root, as ours is."""
    made = Path(shutil.copytree(project.variant, tmp_path / "made"))
    (made / "samebits.json").unlink()
    shutil.rmtree(made / "__pycache__", ignore_errors=True)
    # Another build needs an id of its own, since this process has loaded the original.
    old = json.loads((made / "metadata.json").read_text())["id"]
    new = f"{old[:-3]}nix"
    for path in list(made.rglob("*.*")):
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
        path.rename(path.with_name(path.name.replace(old, new)))
    reseal(made)
    builder = stand_in(tmp_path / "builder")
    (builder / "make").write_text(f'/bin/mkdir "$out" && /bin/cp -r "{made}" "$out/$2"')

    for path in (project.root / "kernels/on-top").iterdir():
        path.rename(project.root / path.name)
    (project.root / "model.toml").write_text(MODEL)
    for folder in ("builds", "evidence/records", "kernels/my-op/evidence/records"):
        shutil.rmtree(project.root / folder)
    (project.root / ".gitignore").write_text("/builds/\n__pycache__/\n")
    assert cli("sync").code == 0
    for name, value in settings(tmp_path / "nix").items():
        monkeypatch.setenv(name, value)
    commit_with_builder(project.root, builder, {})
    return project


@pytest.mark.parametrize("op", ["my-op", "on-top"])
def test_a_release_ends_in_a_commit_and_a_kernel_that_loads_without_a_warning(
    repository, hub, cli, tmp_path, op
):
    assert cli("release", "lock", op).code == 0
    plan = json.loads(cli("release", "plan", op, "--backend", "cpu").out)
    assert plan["builds"] == [{"package": "my-op", "variant": repository.variant.name}]
    for each in plan["builds"]:
        assert cli("release", "build", each["package"], each["variant"]).code == 0
    assert cli("release", "prove", op, "--backend", "cpu").code == 0
    published = cli("publish", op, "--from", "builds", "--org", "team", "--endpoint", hub.url)
    assert (published.code, "Verifying" in published.err) == (0, False)
    assert cli("release", "save", op).code == 0

    assert git("status", "--porcelain") == ""
    assert git("log", "--format=%s").splitlines() == [f"Pin {op}", "Lock the flakes", "Start"]
    released = Registry(repository.root).op(op)
    assert (bool(released.entry.published), len(released.verified_records())) == (True, 1)
    assert (cli("check").code, list(repository.root.rglob("*.zip"))) == (0, [])
    script = "import logging, sys; logging.basicConfig(stream=sys.stdout)\n"
    script += STOCK_LOAD.format(f"team/{op}")
    assert python(script, HF_ENDPOINT=hub.url, HF_HOME=tmp_path / "home") == "10.0\n"


def test_the_plan_has_the_oldest_cuda_of_each_major_and_a_model_gets_both_variants(repository, cli):
    cli("release", "lock")
    plan = json.loads(cli("release", "plan", "on-top").out)
    computes = [each["variant"].split("-")[3] for each in plan["builds"]]
    assert (computes, plan["torches"]) == (["cpu", "cu126", "cu130"], ["cu126", "cu128", "cu130"])

    cli("release", "build", *plan["builds"][0].values())
    assert "has no cuda variant of my-op" in cli("release", "prove", "on-top").err
    metadata = Path(
        cli("release", "build", *plan["builds"][2].values()).out.strip(), "metadata.json"
    )
    metadata.write_text(metadata.read_text().replace('"type": "cpu"', '"type": "cuda"'))
    printed = cli("release", "prove", "on-top").out
    assert "on-top (torch-cpu) is proved" in printed
    assert "on-top (torch-cuda) needs another torch or machine" in printed


def test_cuda_12_gets_a_second_variant_only_if_the_package_lists_blackwell(repository, cli, edit):
    edit(repository.op / "build.toml", ', "10.0", "12.0+PTX"', "")
    git("commit", "--all", "--message=Leave out Blackwell")
    cli("release", "lock")
    assert json.loads(cli("release", "plan", "my-op").out)["torches"] == ["cu126", "cu130"]


@pytest.mark.parametrize(
    ("torch_cuda", "nvcc", "message"),
    [("12.6", (12, 6), None), ("12.8", (12, 6), "needs nvcc 12.8"), ("12.8", (12, 8), "building")],
)
def test_prove_builds_the_cuda_12_variant_for_blackwell_under_its_torch(
    repository, cli, monkeypatch, torch_cuda, nvcc, message
):
    def build(package, backend, **_):
        raise SamebitsError(f"building {package.name} for {backend}")

    cli("release", "lock")
    built = cli("release", "build", "my-op", repository.variant.name.replace("cpu", "cu126"))
    metadata = Path(built.out.strip(), "metadata.json")
    metadata.write_text(metadata.read_text().replace('"type": "cpu"', '"type": "cuda"'))
    monkeypatch.setattr("torch.version.cuda", torch_cuda)
    monkeypatch.setattr(release_commands, "find_nvcc", lambda _: Nvcc(Path("nvcc"), "", nvcc))
    monkeypatch.setattr(release_commands.builder, "build", build)
    result = cli("release", "prove", "my-op", "--backend", "cuda")
    assert message in result.err if message else result.code == 0


def test_nothing_is_built_without_a_committed_lock_or_with_changes(repository, cli, edit):
    build = ("release", "build", "my-op", repository.variant.name)
    assert "no committed flake.lock" in cli(*build).err
    cli("release", "lock")
    assert cli("release", "lock").out == "the locks are up to date\n"
    assert "has no variant 'torch-cpu'" in cli("release", "build", "my-op", "torch-cpu").err
    edit(repository.op / "CARD.md", "# my-op", "# mine")
    assert "CARD.md has changes" in cli(*build).err


def test_the_workflow_runs_these_commands_in_this_order():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    scripts = "\n".join(step.get("run", "") for job in jobs for step in job["steps"])
    steps = re.findall(r'samebits"? (?:release )?(\w+)', scripts)
    assert steps == ["lock", "plan", "build", "prove", "publish", "save"]
