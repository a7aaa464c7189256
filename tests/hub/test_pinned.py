"""`samebits.get_kernel` of a published op: the pinned bytes, or an error."""

import importlib.util
import json
import marshal
import os
import shutil
from pathlib import Path

import pytest
import torch
from hubs import python
from huggingface_hub import CommitOperationAdd
from starlette.responses import JSONResponse, Response

import samebits
from samebits.hub.client import object_ids
from samebits.packages.registry import Registry

ONES = [torch.ones(1, 1)] * 3
LOAD = "import samebits; print(samebits.get_kernel({!r}, registry='.').__file__)"


@pytest.fixture
def published(project, hub, publish):
    assert publish("on-top", "--org", "team").code == 0
    hub.requests.clear()
    return project


def load(name="my-op", **options):
    return samebits.get_kernel(name, registry=".", **options)


def cached(project, pattern):
    (path,) = project.downloads.glob(f"my-op/*/{pattern}")
    return path


def test_the_pinned_commit_is_loaded_though_the_branch_has_moved(published, hub):
    for repo_id, variant in (("team/my-op", published.variant.name), ("team/on-top", "torch-cpu")):
        changed = CommitOperationAdd(f"build/{variant}/__init__.py", b"raise SystemExit(9)")
        hub.api.create_commit(
            repo_id, [changed], commit_message="Move", revision="v1", repo_type="kernel"
        )
    hub.requests.clear()
    assert Path(python(LOAD.format("team/on-top")).strip()).is_relative_to(published.downloads)
    commits = {op.entry.published.commit for op in Registry(published.root).select(None)}
    assert {path.split("/")[5] for _, path, _ in hub.requests} == commits


@pytest.mark.slow
def test_a_warm_cache_needs_no_hub_no_compiler_and_no_write(published, hub, tmp_path):
    cache = tmp_path / "cache"
    shutil.rmtree(published.op / "evidence/records")
    python("import samebits.cli; samebits.cli.main(['sync'])")
    python(LOAD.format("on-top"), SAMEBITS_CACHE=cache, CXX="/nonexistent")
    hub.requests.clear()
    # As root, permissions would not stop a write.
    read_only = f"""
import os, sys
def refuse(event, arguments):
    writes = event in ("os.mkdir", "os.rename", "os.remove") or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(arguments[0]).startswith({str(cache)!r}):
        raise PermissionError(30, "Read-only file system")
sys.addaudithook(refuse)
{LOAD.format("on-top")}
"""
    assert python(read_only, SAMEBITS_CACHE=cache, CXX="/nonexistent").startswith(str(cache))
    shutil.rmtree(cache / "checks")
    assert python(read_only, SAMEBITS_CACHE=cache, CXX="/nonexistent").startswith(str(cache))
    assert hub.requests == []


def test_a_cold_cache_and_no_hub_is_an_error_and_not_a_local_build(published, hub):
    hub.intercept = lambda _: JSONResponse({}, 404)
    with pytest.raises(samebits.SamebitsError, match=r"could not download (.|\n)*pinned=False"):
        load()
    assert load(pinned=False).my_op(*ONES) == 2


@pytest.mark.parametrize("file", ["functions.py", "metadata.json", "spec.py", ".so"])
def test_a_changed_byte_on_the_hub_never_runs(published, hub, monkeypatch, file):
    monkeypatch.setattr("kernels.get_kernel", lambda *_, **__: pytest.fail("it was imported"))
    sources = [*published.variant.iterdir(), published.op / "evidence/spec.py"]
    content = next(path for path in sources if path.name.endswith(file)).read_bytes() + b" "
    headers = {"ETag": min(object_ids(content)), "X-Repo-Commit": "0" * 40}

    def tampered(path):
        return (
            Response(content, headers=headers) if "my-op" in path and path.endswith(file) else None
        )

    hub.intercept = tampered
    cause = rf"team/my-op: [\w./]*{file} (does not match the digest|is not what .* pins)\n"
    with pytest.raises(samebits.SamebitsError, match=cause):
        load("on-top")
    assert not list(published.downloads.glob("my-op/*"))


def plant_bytecode(project):
    source = cached(project, "build/*/functions.py")
    bytecode = Path(importlib.util.cache_from_source(str(source)))
    bytecode.parent.mkdir(parents=True, exist_ok=True)
    unchecked = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
    bytecode.write_bytes(unchecked + marshal.dumps(compile("raise SystemExit(9)", "", "exec")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda project: cached(project, "build/*/functions.py").write_text("raise SystemExit(9)"),
        lambda project: cached(project, "evidence/spec.py").write_text("raise SystemExit(9)"),
        lambda project: cached(project, "build/*/metadata.json").write_text("{}"),
        lambda project: cached(project, "build/*").joinpath("functions.pyc").touch(),
        plant_bytecode,
    ],
)
def test_a_changed_byte_in_the_cache_never_runs(published, hub, damage):
    load(verify=False)
    damage(published)
    hub.intercept = lambda _: JSONResponse({}, 404)
    with pytest.raises(samebits.SamebitsError, match="was not loaded"):
        load(verify=False)
    hub.intercept = lambda _: None
    assert load().my_op(*ONES) == 2


def test_damaged_bytecode_under_a_prefix_goes_with_its_download(published, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.pycache_prefix", str(tmp_path / "prefix"))
    load(verify=False)
    plant_bytecode(published)
    assert load(verify=False).my_op(*ONES) == 2


def test_verify_pinned_checks_what_is_loaded_whatever_the_tree_holds(published, cli, edit):
    edit(published.functions, "return out", "return out + 1")
    (record,) = json.loads(cli("verify", "my-op", "--pinned", "--quick", "--json").out)
    pin = Registry(published.root).op("my-op").entry.published
    assert record["build"]["digest"] == pin.variants[published.variant.name].digest


def test_with_no_pinned_variant_for_this_machine_it_is_built_here(published, hub, edit):
    edit(published.registry, f"{published.variant.name}:", "torch-stable-abi210-cpu-s390x-linux:")
    assert load("on-top").below.my_op(*ONES) == 2
    assert not any("my-op" in path for _, path, _ in hub.requests)


@pytest.mark.slow
def test_two_versions_work_in_one_process_each_checked_by_its_own_spec(
    published, publish, cli, edit, capsys
):
    edit(published.op / "build.toml", "version = 1", "version = 2")
    edit(published.root / "kernels/on-top/build.toml", "version = 1}", "version = 2}")
    edit(published.functions, "(a, b, c))", "(-a, b, c))")
    edit(published.op / "evidence/spec.py", "return a * b + c", "return -a * b + c")
    for record in published.op.glob("evidence/records/*"):
        edit(record, '"python": "', '"python": "another ')
    shutil.rmtree(Path(os.environ["SAMEBITS_CACHE"], "checks"), ignore_errors=True)
    assert cli("sync").code == 0
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert "team/my-op" in publish().out

    old, new = load(version=1), load()
    assert (old.my_op(*ONES), new.my_op(*ONES)) == (2, 0)
    assert capsys.readouterr().err.count("Checking my-op") == 1


@pytest.mark.parametrize(
    "call",
    [
        "kernels.get_kernel('team/on-top', version=1, trust_remote_code=True, backend='cpu')",
        "samebits.get_kernel('on-top', registry='.', verify=False)",
    ],
)
@pytest.mark.slow
def test_32_clients_load_at_once(published, hub, tmp_path, call):
    """Each stock client has a cache of its own, and those of samebits share one."""
    script = f"""
import multiprocessing, os, kernels, samebits, torch
fork = multiprocessing.get_context("fork")
together = fork.Barrier(32)
def client(number):
    os.environ["KERNELS_CACHE"] = f"{tmp_path}/{{number}}"
    together.wait()
    assert {call}.my_op(*[torch.ones(1, 1)] * 3) == 2
clients = [fork.Process(target=client, args=[number]) for number in range(32)]
for step in ("start", "join"):
    for process in clients:
        getattr(process, step)()
print([process.exitcode for process in clients].count(0))
"""
    assert python(script, HF_ENDPOINT=hub.url, CUDA_VISIBLE_DEVICES="") == "32\n"
    libraries = [path for method, path, _ in hub.requests if method == "GET" and ".so" in path]
    assert len(libraries) == (32 if call.startswith("kernels") else 1)
