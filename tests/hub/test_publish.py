"""`samebits publish`, to a hub on loopback."""

import importlib.util
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hubs import STOCK_LOAD, TOKEN, files_on, python, reseal, running, tips
from starlette.responses import JSONResponse

import samebits
from samebits.hub import client
from samebits.packages.registry import Registry
from samebits.publish import manylinux

REPO = "acme/my-op"


def pin_of(project, name="my-op"):
    return Registry(project.root).op(name).entry.published


def writes(hub):
    return [path for method, path, _ in hub.requests if method == "POST"]


def variants_on(hub):
    return {path.split("/")[1] for path in files_on(hub, REPO, "v1") if path.startswith("build/")}


def test_one_commit_has_the_variant_and_its_evidence_and_is_pinned(project, hub, publish, cli):
    assert publish().code == 0
    assert sum("/commit/" in path and path.endswith("v1") for path in writes(hub)) == 1
    assert list(tips(hub, REPO)) == ["main", "v1"]
    files = files_on(hub, REPO, "v1")
    assert {"evidence/spec.py", f"build/{project.variant.name}/metadata.json"} < files
    (record,) = (path for path in files if path.startswith("evidence/records/"))

    pin = pin_of(project)
    assert (pin.endpoint, pin.commit) == (hub.url, tips(hub, REPO)["v1"])
    digest = pin.variants[project.variant.name].digest[:12]
    assert digest in record
    card = client.Repository(hub.url, REPO).read("README.md", "main").decode()
    assert card.startswith((project.op / "CARD.md").read_text())
    assert f"| {project.variant.name} | `{digest}` | cpu |" in card
    assert (cli("sync").out, cli("check").code) == ("nothing to change\n", 0)
    assert f"pinned to {REPO} at {hub.url}" in cli("list", "my-op").out
    assert "1 pinned" in cli("list").out


def test_publishing_again_changes_nothing(project, hub, publish, cli):
    publish()
    before = project.registry.read_bytes()
    hub.requests.clear()
    assert "unchanged: " in cli("publish", "my-op", "--from", "builds").out
    assert (writes(hub), project.registry.read_bytes()) == ([], before)


def test_a_dry_run_writes_nothing(project, hub, publish):
    before = project.registry.read_bytes()
    assert f"upload: {project.variant.name}" in publish("my-op", "--dry-run").out
    assert (writes(hub), project.registry.read_bytes()) == ([], before)


@pytest.mark.parametrize("step", ["branch/draft", "commit/draft", "branch/v1", "commit/main"])
def test_a_run_that_was_cut_short_leaves_no_half_version_and_can_be_run_again(
    project, hub, publish, step
):
    hub.intercept = lambda path: JSONResponse({}, 400) if step in path else None
    assert (publish().code, pin_of(project)) == (1, None)
    assert list(tips(hub, REPO)) == (["main", "v1"] if step == "commit/main" else ["main"])
    hub.intercept = lambda _: None
    assert publish().code == 0
    assert pin_of(project).commit == tips(hub, REPO)["v1"]
    assert "README.md" in files_on(hub, REPO, "main")


def test_dependencies_go_first_and_org_renames_them(project, hub, publish, tmp_path):
    assert publish("on-top", "--org", "team").code == 0
    commits = [path.split("/")[3:5] for path in writes(hub) if "/commit/draft" in path]
    assert commits == [["team", "my-op"], ["team", "on-top"]]
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home"}
    assert python(STOCK_LOAD.format("team/on-top"), **settings) == "10.0\n"


@pytest.fixture
def second_variant(project, cli):
    """The CPU variant under a second name, with bytes and a record of its own, in `more`."""
    variant = project.root / "more/my-op/build/torch-cpu"
    shutil.copytree(project.variant, variant)
    (variant / "note.txt").write_text("other bytes")
    reseal(variant)
    (path,) = project.op.glob("evidence/records/*.json")
    record = json.loads(path.read_text())
    record["build"] |= {
        "variant": variant.name,
        "digest": samebits.build.Variant.open(variant).digest,
    }
    path.with_name("second.json").write_text(json.dumps(record))
    cli("sync")
    return variant.name


def test_variants_of_these_sources_stay_and_others_go(
    project, hub, publish, second_variant, cli, edit
):
    publish(builds="more")
    publish()
    assert variants_on(hub) == set(pin_of(project).variants) == {project.variant.name, "torch-cpu"}

    edit(project.functions, "\ndef ", "\nUNUSED = 0\ndef ")
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    result = publish()
    assert "Verifying my-op" in result.err
    assert "delete, as not proved of these sources: torch-cpu" in result.out
    assert variants_on(hub) == set(pin_of(project).variants) == {project.variant.name}
    assert cli("list", "--all").out.count("cpu: verified") == 1


def test_a_comment_leaves_the_record_current_but_the_new_digest_is_proved_before_it_is_sent(
    project, hub, publish, cli, edit
):
    edit(project.functions, "The public function.", "The function.")
    assert cli("list", "--all").out.count("cpu: verified") == 2
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert "Verifying my-op" in publish().err
    record = json.loads(next(project.op.glob("evidence/records/*")).read_text())
    assert pin_of(project).variants[project.variant.name].digest == record["build"]["digest"]


def test_a_variant_that_this_registry_did_not_publish_is_never_pinned(
    project, hub, publish, second_variant
):
    unpinned = project.registry.read_text()
    publish(builds="more")
    project.registry.write_text(unpinned)
    assert "left but not pinned" in publish().out
    assert (len(variants_on(hub)), list(pin_of(project).variants)) == (2, [project.variant.name])


@pytest.mark.parametrize("language", ["", "--python"], ids=["overwrites", "deletes"])
def test_another_registry_replaces_a_published_variant_only_when_told_to(
    project, hub, publish, cli, edit, tmp_path, monkeypatch, language
):
    publish()
    before = tips(hub, REPO)
    (other := tmp_path / "other").mkdir()
    monkeypatch.chdir(other)
    cli("new", "my-op", "--org", "acme", *language.split())
    edit(other / "kernels/my-op/torch-ext/my_op/functions.py", "\ndef ", "\nUNUSED = 0\ndef ")
    cli("build", "--backend", "cpu", "--out", "builds")
    hub.requests.clear()
    for result in (publish(), publish("my-op", "--dry-run")):
        assert result.code == 1
        assert f"would replace {project.variant.name} of {REPO}" in result.err
    assert (writes(hub), tips(hub, REPO)) == ([], before)

    assert publish("my-op", "--replace").code == 0
    assert variants_on(hub) == set(Registry(other).op("my-op").entry.published.variants)
    monkeypatch.chdir(project.root)
    assert "give --replace" in publish().err


@pytest.mark.parametrize(
    ("branch", "path", "named"),
    [
        ("v1", "build/torch-cuda/__init__.py", "torch-cuda"),
        ("v1", "evidence/spec.py", "evidence/spec.py"),
        ("main", "README.md", "README.md"),
    ],
)
def test_whatever_else_is_in_the_repository_stays(hub, publish, branch, path, named):
    repository = client.Repository(hub.url, REPO)
    repository.create("v1")
    repository.commit(branch, None, "Their work", {path: b"theirs"})
    assert f"would replace {named} of" in publish().err
    assert repository.read(path, branch) == b"theirs"


def test_a_pin_does_not_cover_a_variant_that_was_added_since(project, hub, publish):
    publish()
    client.Repository(hub.url, REPO).commit("v1", None, "More", {"build/torch-cuda/a.py": b""})
    assert "would replace torch-cuda of" in publish().err
    assert "torch-cuda" in variants_on(hub)


def test_a_new_version_may_bring_a_new_card(project, hub, publish, cli, edit):
    publish()
    edit(project.op / "build.toml", "version = 1", "version = 2")
    edit(project.root / "kernels/on-top/build.toml", "version = 1}", "version = 2}")
    edit(project.op / "CARD.md", "# my-op", "# The second")
    cli("sync")
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert publish().code == 0
    assert b"# The second" in client.Repository(hub.url, REPO).read("README.md", "main")


def test_a_binary_that_is_not_its_digests_is_refused(project, hub, publish):
    (library,) = project.variant.glob("*.so")
    library.write_bytes(library.read_bytes() + b"\0")
    assert f"{library.name} does not match the digest" in publish().err
    assert hub.requests == []


def test_builds_of_other_sources_are_refused(project, hub, publish, edit):
    edit(project.op / "csrc/my_op_job.h", "#pragma once", "#pragma once\n")
    assert "built from other sources" in publish().err
    assert hub.requests == []


def test_a_variant_with_no_record_and_no_device_is_refused(project, hub, publish):
    variant = project.variant.with_name(project.variant.name.replace("cpu", "cu130"))
    shutil.copytree(project.variant, variant)
    text = (variant / "metadata.json").read_text()
    (variant / "metadata.json").write_text(text.replace('"type": "cpu"', '"type": "cuda"'))
    # A record from the CPU has this digest, and proves nothing of a GPU.
    assert f"no passing record has the name and digest of {variant.name}" in publish().err
    assert hub.requests == []


def test_a_variant_that_fails_is_refused(project, hub, publish, cli, edit):
    edit(project.functions, "return out", "return out + 0.0")
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert "fails on cpu: my_op: values: signed zeros" in publish().err
    assert hub.requests == []


def test_changed_bits_need_a_new_version(project, hub, publish, cli, edit, tmp_path):
    publish()
    before = tips(hub, REPO)
    edit(project.functions, "(a, b, c))", "(-a, b, c))")
    edit(project.op / "evidence/spec.py", "return a * b + c", "return -a * b + c")
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert "out of case bf16 has other bytes" in publish().err
    with running(tmp_path / "another") as other:
        assert "has other bytes" in publish("my-op", "--endpoint", other.url).err
        assert writes(other) == []
    assert tips(hub, REPO) == before


def test_renaming_a_case_does_not_hide_changed_bits(project, publish, cli, edit):
    publish()
    edit(project.op / "evidence/spec.py", 'case("fp16"', 'case("half"')
    cli("build", "my-op", "--backend", "cpu", "--out", "builds")
    assert "case fp16 of my_op is no longer the same" in publish().err


def test_a_checkout_that_is_behind_does_not_undo_a_later_release(project, hub, publish):
    publish()
    record = json.loads(next(project.op.glob("evidence/records/*")).read_text())
    record |= {"source_hash": "0" * 64, "code_hash": "0" * 64}
    later = {"evidence/records/later.json": json.dumps(record).encode()}
    client.Repository(hub.url, REPO).commit("v1", None, "A fix", later)
    assert "were published as acme/my-op" in publish().err
    assert publish("my-op", "--replace").code == 0


def test_a_hub_may_move_but_not_lose_the_pinned_commit(
    project, hub, publish, tmp_path, monkeypatch
):
    publish()
    shutil.copytree(hub.folder, tmp_path / "moved")
    shutil.rmtree(hub.folder / "repos")
    assert "This version is pinned there" in publish().err
    with running(tmp_path / "moved") as moved:
        monkeypatch.setenv("SAMEBITS_HUB_MIRROR", moved.url)
        assert samebits.get_kernel("my-op", registry=project.root, verify=False).my_op
        assert publish("my-op", "--endpoint", moved.url).code == 0
        commits = [path.rpartition("/")[2] for path in writes(moved) if "/commit/" in path]
        assert (pin_of(project).endpoint, commits) == (moved.url, ["main"])  # The card names it.


@pytest.mark.parametrize("status", [400, 403, 404])
def test_a_listing_that_fails_is_not_taken_for_a_lost_commit(project, hub, publish, status):
    publish()
    before = project.registry.read_bytes()
    hub.requests.clear()
    answers = [JSONResponse({}, status)]
    hub.intercept = lambda path: answers.pop() if "/tree/" in path and answers else None
    result = publish()
    assert result.code == 1
    assert f"could not list the files of {REPO} at {hub.url}: {status}" in result.err
    assert (writes(hub), project.registry.read_bytes()) == ([], before)


def test_a_repository_without_the_pinned_commit_gets_a_pin_of_its_own(
    project, hub, publish, tmp_path
):
    publish()
    with running(tmp_path / "another") as other:
        client.Repository(other.url, REPO).create("v1")
        assert publish("my-op", "--endpoint", other.url).code == 0
        pin = pin_of(project)
        assert (pin.endpoint, pin.commit) == (other.url, tips(other, REPO)["v1"])


def test_a_commit_is_listed_and_a_record_downloaded_once(project, hub, publish, second_variant):
    publish(builds="more")
    client.Repository(hub.url, REPO).commit("v1", None, "A note", {"note.txt": b"past the pin"})
    hub.requests.clear()
    assert publish().code == 0
    fetched = [path for method, path, _ in hub.requests if method == "GET"]
    listings = [path for path in fetched if "/tree/" in path]
    assert len(listings) == len(set(listings))
    assert sum("/evidence/records/" in path for path in fetched) == 1


def test_a_copy_under_another_name_is_not_proved_by_the_originals_record(project, hub, publish):
    shutil.copytree(project.variant, f"{project.variant} copy")
    assert "no passing record has the name and digest" in publish().err
    assert hub.requests == []


def test_a_bad_card_is_refused_before_anything_is_sent(project, hub, publish, edit):
    edit(project.op / "CARD.md", "license:", "tags: [a, b\nlicense:")
    assert "CARD.md: its front matter" in publish().err
    assert writes(hub) == []


@pytest.mark.slow
def test_variants_of_the_official_builder_are_proved_and_published(project, hub, publish, cli):
    """They have no samebits.json, and `nix build` leaves them with no build folder around them."""
    variant = Path(shutil.copytree(project.variant, project.root / "nix/my-op" / "torch-cpu"))
    (variant / "samebits.json").unlink()
    (variant / "metadata.json.sigstore").write_text("a signature")
    reseal(variant)
    command = "['verify', 'my-op', '--from', 'nix', '--device', 'cpu', '--record']"
    python(f"import samebits.cli; samebits.cli.main({command})", CXX="g++ -static-libstdc++")
    assert "Verifying" not in publish(builds="nix").err
    assert "build/torch-cpu/metadata.json.sigstore" in files_on(hub, REPO, "v1")

    bytecode = Path(importlib.util.cache_from_source(str(variant / "functions.py")))
    bytecode.unlink(missing_ok=True)  # It would be refused first.
    (variant / "functions.py").write_text("")
    reseal(variant)
    assert "built from other sources" in cli("verify", "my-op", "--from", "nix").err


@pytest.fixture
def old_policy(monkeypatch):
    monkeypatch.setitem(manylinux._NEWEST, "GLIBCXX", (3, 3))


def test_a_library_that_misses_manylinux_is_a_warning(publish, old_policy):
    result = publish()
    assert result.code == 0
    assert "GLIBCXX_3.4, " in result.err
    assert "which manylinux_2_28 lacks" in result.err


def test_and_an_error_for_hugging_face(hub, publish, old_policy, monkeypatch):
    monkeypatch.setattr(client, "HUGGING_FACE", hub.url)
    assert "Hugging Face requires that" in publish().err
    assert hub.requests == []


@pytest.mark.parametrize(
    ("version", "too_new"),
    [
        *[
            (name, False)
            for name in ("GLIBC_2.28", "GLIBC_2.2.5", "GLIBCXX_3.4.24", "libcudart.so.13")
        ],
        *[
            (name, True)
            for name in ("GLIBC_2.29", "GLIBCXX_3.4.26", "CXXABI_1.3.13", "GLIBC_PRIVATE")
        ],
    ],
)
def test_the_policy(version, too_new):
    assert manylinux._is_too_new(version) == too_new


def test_an_rpath_into_the_builders_machine_misses_it_too(tmp_path):
    command = ["g++", "-shared", "-xc++", "/dev/null", "-Wl,-rpath,/opt/mine:$ORIGIN", "-o", "a.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert manylinux.misses("a.so", (tmp_path / "a.so").read_bytes()) == ["the rpath /opt/mine"]


def test_a_403_from_hugging_face_explains_its_approval(hub, publish, monkeypatch):
    monkeypatch.setattr(client, "HUGGING_FACE", hub.url)
    monkeypatch.setattr(manylinux, "_NEWEST", {})
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    hub.intercept = lambda path: JSONResponse({}, 403) if path == "/api/repos/create" else None
    assert "Hugging Face must approve an account" in publish().err
    assert {token for _, _, token in hub.requests} == {"hf_mine"}


def test_the_hugging_face_token_goes_to_no_other_hub(project, hub, publish, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    assert publish().code == 0
    monkeypatch.delenv("SAMEBITS_HUB_TOKEN")
    samebits.get_kernel("my-op", registry=project.root, verify=False)
    assert "Set SAMEBITS_HUB_TOKEN" in publish("on-top").err
    assert {token for _, _, token in hub.requests} == {TOKEN, ""}


def test_a_hubs_token_goes_with_writes_to_that_hub_and_with_nothing_else(
    project, hub, publish, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    publish()
    assert {(method == "GET" or method == "HEAD", token) for method, _, token in hub.requests} == {
        (True, ""),
        (False, TOKEN),
    }
    shutil.copytree(hub.folder, tmp_path / "mirror")
    hub.requests.clear()
    with running(tmp_path / "mirror") as mirror, running(tmp_path / "next") as following:
        for source in (mirror.url, ""):
            monkeypatch.setenv("SAMEBITS_HUB_MIRROR", source)
            shutil.rmtree(project.downloads, ignore_errors=True)
            samebits.get_kernel("my-op", registry=project.root, verify=False)
        assert publish("my-op", "--endpoint", following.url).code == 0  # It reads the former hub.
        assert [{token for _, _, token in each.requests} for each in (mirror, hub)] == [{""}] * 2


def test_one_run_gives_the_token_to_one_hub(project, hub, publish, cli, tmp_path):
    publish()
    cli("new", "second", "--python")
    with running(tmp_path / "another") as other:
        assert cli("publish", "second", "--endpoint", other.url).code == 0
        other.requests.clear()
        assert "is the token of one hub" in cli("publish", "my-op", "second").err
        assert other.requests == []


def test_a_malformed_token_is_not_printed(publish, monkeypatch):
    monkeypatch.setenv("SAMEBITS_HUB_TOKEN", "top\nsecret")
    error = publish().err
    assert ("must be one line" in error, "secret" in error) == (True, False)


@pytest.mark.parametrize(
    ("endpoint", "official"),
    [
        ("https://huggingface.co", True),
        ("https://HuggingFace.co:443/", True),
        ("http://huggingface.co", False),
        ("https://huggingface.co.example", False),
    ],
)
def test_which_endpoints_get_that_token(endpoint, official):
    assert client.is_hugging_face(endpoint) == official


@pytest.mark.parametrize(
    "endpoint", ["", "127.0.0.1:1", "http://me:secret@127.0.0.1", "http://a:b"]
)
def test_an_endpoint_that_is_no_plain_url_is_refused(publish, endpoint):
    error = publish("my-op", "--endpoint", endpoint).err
    assert error.startswith("error: the endpoint")
    assert "secret" not in error


def test_a_variant_from_uncommitted_files_is_published_with_a_warning(project, publish):
    path = project.variant / "metadata.json"
    origin = {
        "kernel-builder": {"version": "0.19.3"},
        "kernel": {"commit": "0" * 40, "dirty": True},
    }
    path.write_text(json.dumps(json.loads(path.read_text()) | {"provenance": origin}))
    assert "built from uncommitted files" in publish().err


def test_the_cards_snippet_loads_from_this_hub_or_not_at_all(hub, publish, tmp_path, hub_requests):
    publish()
    card = client.Repository(hub.url, REPO).read("README.md", "main").decode()
    snippet = card.partition("## Loading")[2].split("```")[1].removeprefix("python")
    hub.requests.clear()
    settings = {"HF_HOME": tmp_path / "home", "HF_TOKEN": "hf_mine"}
    assert python(f"{snippet}print(op.__all__)", **settings) == "['my_op']\n"
    assert {token for _, _, token in hub.requests} == {""}
    hub.requests.clear()
    for more in ({}, {"HF_ENDPOINT": hub.url}):
        with pytest.raises(AssertionError, match="before huggingface_hub is imported"):
            python(f"import kernels{snippet}", **settings, **more)
    assert "hf_mine" not in {token for _, _, token in hub.requests}
    assert not any("my-op" in path for path in hub_requests)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_an_unchanged_file_is_known_by_gits_own_id(tmp_path, object_format):
    subprocess.run(["git", "init", "-q", f"--object-format={object_format}", tmp_path], check=True)
    command = ["git", "hash-object", "--stdin"]
    named = subprocess.run(command, cwd=tmp_path, input=b"bytes", capture_output=True).stdout
    assert named.decode().strip() in client.object_ids(b"bytes")
