"""`samebits serve`, through the unmodified huggingface_hub and through plain HTTP."""

import base64
import http.client
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from hubs import TOKEN, files_on, running, tips
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, errors

from samebits import SamebitsError
from samebits.hub.server import Hub

REPO, KERNEL = "acme/op", {"repo_type": "kernel"}
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


def commit(api, files, revision="main", **options):
    operations = [
        CommitOperationDelete(path) if data is None else CommitOperationAdd(path, data)
        for path, data in files.items()
    ]
    options |= {"commit_message": "A change", "revision": revision}
    return api.create_commit(REPO, operations, **KERNEL, **options).oid


def read(api, path, revision, folder):
    saved = api.hf_hub_download(REPO, path, revision=revision, cache_dir=folder, **KERNEL)
    return Path(saved).read_bytes()


def request(hub, method, path, body=None, headers=AUTHORISED):
    """With the path as it is written: a client library would tidy it first."""
    connection = http.client.HTTPConnection(urlsplit(hub.url).netloc, timeout=30)
    try:
        connection.request(method, path, body, headers)
        return connection.getresponse().status
    finally:
        connection.close()


def ndjson(path, content=b"x"):
    file = {"path": path, "encoding": "base64", "content": base64.b64encode(content).decode()}
    lines = [{"key": "header", "value": {"summary": "s"}}, {"key": "file", "value": file}]
    return "\n".join(map(json.dumps, lines))


@pytest.fixture
def repo(hub):
    hub.api.create_repo(REPO, **KERNEL)
    return hub


@pytest.mark.parametrize("xet_disabled", [True, False])
def test_what_is_committed_comes_back_from_every_revision(
    repo, tmp_path, monkeypatch, xet_disabled
):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", xet_disabled)
    library = os.urandom(12 * 2**20)  # Hugging Face would send this to large-file storage.
    repo.api.create_branch(REPO, branch="v1", **KERNEL)
    first = commit(repo.api, {"build/a/lib.so": library, "build/b/é 1.py": b""}, "v1")
    second = commit(repo.api, {"build/a/": None, "build/b/é 1.py": b"new"}, "v1")

    assert read(repo.api, "build/a/lib.so", first, tmp_path) == library
    assert read(repo.api, "build/b/é 1.py", "v1", tmp_path) == b"new"
    assert (files_on(repo, REPO, "v1"), files_on(repo, REPO, "main")) == ({"build/b/é 1.py"}, set())
    assert tips(repo, REPO)["v1"] == repo.api.repo_info(REPO, revision="v1", **KERNEL).sha == second
    listed = repo.api.list_repo_tree(REPO, "build", revision=first, **KERNEL)
    assert [entry.path for entry in listed] == ["build/a", "build/b"]
    if shutil.which("git"):
        subprocess.run(["git", "fsck"], cwd=repo.folder / "repos/acme/op.git", check=True)


def test_what_is_missing_raises_the_clients_own_errors(repo, tmp_path):
    with pytest.raises(errors.RepositoryNotFoundError):
        tips(repo, "acme/other")
    with pytest.raises(errors.RevisionNotFoundError):
        read(repo.api, "a", "v9", tmp_path)
    with pytest.raises(errors.EntryNotFoundError):
        read(repo.api, "a", "main", tmp_path)
    with pytest.raises(errors.HfHubHTTPError, match="409"):
        repo.api.create_repo(REPO, **KERNEL)
    with pytest.raises(errors.BadRequestError, match="no private"):
        repo.api.create_repo("acme/secret", private=True, **KERNEL)
    with pytest.raises(ValueError, match="Invalid metadata"):
        commit(repo.api, {"README.md": b"---\nlicense: [\n---\n"})


def test_a_stale_parent_is_refused(repo):
    parent = tips(repo, REPO)["main"]
    first = commit(repo.api, {"a": b"1"}, parent_commit=parent)
    with pytest.raises(errors.HfHubHTTPError, match="412"):
        commit(repo.api, {"a": b"2"}, parent_commit=parent)
    assert tips(repo, REPO)["main"] == first


@pytest.mark.parametrize("token", [False, "another token"])
def test_a_write_needs_the_token_and_a_read_does_not(repo, token):
    stranger = HfApi(repo.url, token=token)
    assert stranger.list_repo_files(REPO, **KERNEL) == []
    for write in (
        lambda: stranger.create_repo("acme/other", **KERNEL),
        lambda: stranger.create_branch(REPO, branch="v1", **KERNEL),
        lambda: commit(stranger, {"a": b"1"}),
    ):
        with pytest.raises(errors.HfHubHTTPError, match="401"):
            write()
    assert request(repo, "POST", f"/api/kernels/{REPO}/commit/main", ndjson("a"), {}) == 401


def test_with_no_token_it_is_read_only_and_writes_nothing(repo):
    before = sorted(repo.folder.rglob("*"))
    with running(repo.folder, token=None) as reader:
        assert files_on(reader, REPO, "main") == set()
        with pytest.raises(errors.HfHubHTTPError, match="read-only"):
            commit(reader.api, {"a": b"1"})
    assert sorted(repo.folder.rglob("*")) == before


def test_a_second_writer_and_a_newer_folder_are_refused(repo):
    with pytest.raises(SamebitsError, match="another hub is writing"):
        Hub(repo.folder, TOKEN)
    (repo.folder / "samebits-hub.json").write_text('{"format": 2}')
    with pytest.raises(SamebitsError, match="format 2 is newer"):
        Hub(repo.folder, None)


@pytest.mark.parametrize(
    "name", ["..", "../../out", "/out", "a/../../out", ".git/x", "a\\b", "a\0"]
)
def test_no_path_leaves_the_folder(repo, tmp_path, name):
    before = sorted(tmp_path.rglob("*"))
    for org, kernel in ((name, "op"), ("acme", name)):
        asked = json.dumps({"organization": org, "name": kernel, "type": "kernel"})
        assert request(repo, "POST", "/api/repos/create", asked) == 400
    assert request(repo, "POST", f"/api/kernels/{REPO}/commit/main", ndjson(name)) == 400
    quoted = "".join(f"%{byte:02x}" for byte in name.encode())
    assert request(repo, "POST", f"/api/kernels/{REPO}/branch/{quoted}", "{}") == 400
    for path in (f"{REPO}/resolve/main/{quoted}", f"{REPO}/resolve/{quoted}/config"):
        assert request(repo, "GET", f"/kernels/{path}") == 404
    assert sorted(tmp_path.rglob("*")) == before


def test_a_link_out_of_the_folder_is_not_followed(repo, tmp_path):
    (repo.folder / "repos/acme").rename(tmp_path / "outside")
    (repo.folder / "repos/acme").symlink_to(tmp_path / "outside")
    assert request(repo, "GET", f"/api/kernels/{REPO}/refs") == 400


@pytest.mark.parametrize("body", ["", "{", "[]", ndjson("a")[:-9], ndjson("a/b"), ndjson(7)])
def test_a_malformed_commit_changes_nothing(repo, body):
    before = commit(repo.api, {"a": b"1"})
    assert request(repo, "POST", f"/api/kernels/{REPO}/commit/main", body) == 400
    assert tips(repo, REPO)["main"] == before


def test_an_upload_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with running(tmp_path, upload_limit=1000) as hub:
        hub.api.create_repo(REPO, **KERNEL)
        path = f"/api/kernels/{REPO}/commit/main"
        # No body follows these headers, so a hub that read it would never answer.
        assert request(hub, "POST", path, headers=AUTHORISED | {"Content-Length": "1001"}) == 413
        assert (
            request(hub, "POST", path, headers=AUTHORISED | {"Transfer-Encoding": "chunked"}) == 411
        )
        with pytest.raises(errors.HfHubHTTPError, match="limit is 1000"):
            commit(hub.api, {"a": bytes(1000)})


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "samebits", "serve", folder, "--port", "0"]
    env = os.environ | {"SAMEBITS_HUB_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            yield SimpleNamespace(url=url, api=HfApi(url, token=TOKEN), kill=process.kill)
        finally:
            process.kill()


def test_kill_9_during_uploads_loses_nothing_that_was_acknowledged(tmp_path):
    acknowledged, numbers = {}, itertools.count()
    for delay in (0.15, 0.23, 0.31):
        with serving(tmp_path / "hub") as hub, suppress(OSError, http.client.HTTPException):
            assert hub.url.startswith("http://127.0.0.1:")
            hub.api.create_repo(REPO, exist_ok=True, **KERNEL)
            for count in itertools.count():
                name, content = f"{next(numbers)}.bin", os.urandom(2**20)
                path = f"/api/kernels/{REPO}/commit/main"
                assert request(hub, "POST", path, ndjson(name, content)) == 200
                acknowledged[name] = content
                if count == 0:
                    threading.Timer(delay, hub.kill).start()
        # What a kill in the midst of moving the branch leaves behind.
        (tmp_path / "hub/repos/acme/op.git/refs/heads/main.lock").touch()

    with serving(tmp_path / "hub") as hub:
        assert len(acknowledged) >= 3
        for name, content in acknowledged.items():
            assert read(hub.api, name, "main", tmp_path / "cache") == content
