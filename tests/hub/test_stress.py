"""Two writers, a full disk, a silent or busy hub, and a large upload."""

import base64
import http.client
import io
import json
import os
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from hubs import TOKEN, files_on, running, tips
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import JSONResponse

import samebits
from samebits.formats.registry import Contents, Pin
from samebits.hub import patience, uploads
from samebits.hub.client import Repository
from samebits.packages import lockfile
from samebits.packages.registry import Registry

REPO = "acme/my-op"
KINDS = ["/refs", "/create", "/branch/", "/tree/", "/preupload/", "/commit/", "/resolve/"]
ESCAPES = {"/": "\\/", "+": "\\u002B", "=": "\\u003d", "A": "\\u0041"}


def test_no_writer_of_the_registry_loses_anothers_change(project, monkeypatch):
    write, digest = Contents.write, "0" * 64
    monkeypatch.setattr(Contents, "write", lambda *given: time.sleep(0.2) or write(*given))
    about = {"endpoint": "http://127.0.0.1", "commit": "1" * 40, "variants": {}}
    registry = Registry(project.root)
    next(project.op.glob("evidence/records/*")).unlink()
    with ThreadPoolExecutor() as pool:
        writers = [
            pool.submit(
                lockfile.pin, op, Pin(**about, repo_id=op.repo_id, source_hash=digest, spec=digest)
            )
            for op in registry.select(None)
        ]
        writers.append(pool.submit(lockfile.update_registry, registry))
    assert [writer.exception() for writer in writers] == [None] * 3
    ops = Registry(project.root).select(None)
    assert [(bool(op.entry.published), len(op.records)) for op in ops] == [(True, 0), (True, 1)]


@contextmanager
def hub_process(folder):
    command = [sys.executable, "-m", "samebits", "serve", folder, "--port", "0"]
    env = os.environ | {"SAMEBITS_HUB_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.mark.parametrize("room", [0, 100, 2**16])
def test_a_publish_that_met_a_full_disk_passes_once_there_is_room(
    project, cli, tmp_path, monkeypatch, room
):
    """A limit on the size of a file fails the same writes as a full disk does."""
    monkeypatch.setenv("SAMEBITS_HUB_TOKEN", TOKEN)
    with hub_process(tmp_path / "hub") as (pid, url):
        publish = ("publish", "my-op", "--from", "builds", "--endpoint", url)
        Repository(url, REPO).create("other")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        assert "507 the hub could not write" in cli(*publish).err
        assert Repository(url, REPO).tip("v1") is None
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert cli(*publish).code == 0


def test_what_a_failed_write_has_left_stops_no_retry_and_goes_at_a_restart(hub, publish, tmp_path):
    publish()
    lock = hub.folder / f"repos/{REPO}.git/refs/heads/v1.lock"
    lock.touch()
    Repository(hub.url, REPO).commit("v1", None, "A note", {"note.txt": b""})
    assert "note.txt" in files_on(hub, REPO, "v1")

    left = [tmp_path / "other/.new-abc/body", tmp_path / "other/repos/a/b.git/objects/ab/cd.lock"]
    for path in left:
        path.parent.mkdir(parents=True)
        path.touch()
    with running(tmp_path / "other"):
        assert [path for path in left if path.exists()] == []


def test_a_hub_that_never_answers_is_an_error_for_a_publish_and_a_load(
    project, publish, cli, monkeypatch
):
    publish()
    assert patience.SILENCE_SECONDS < 60
    monkeypatch.setattr(patience, "SILENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "has not answered for 0.5 s" in publish("on-top", "--endpoint", url).err
        monkeypatch.setenv("SAMEBITS_HUB_MIRROR", url)
        with pytest.raises(samebits.SamebitsError, match=r"has not answered for 0\.5 s"):
            samebits.get_kernel("my-op", registry=project.root)


def test_the_limit_holds_for_the_new_client_that_a_refused_connection_brings(monkeypatch):
    monkeypatch.setattr(patience, "SILENCE_SECONDS", 0.5)

    def ask():
        huggingface_hub.close_session()
        huggingface_hub.get_session().get(f"http://127.0.0.1:{silent.getsockname()[1]}")

    silent = socket.create_server(("127.0.0.1", 0))
    with silent, pytest.raises(Exception, match="timed out"):
        patience.patiently(ask, "")


@pytest.fixture
def slept(monkeypatch):
    """The waits that were asked for. The clock moves on, and no time passes."""
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: time.monotonic() + sum(waits))
    monkeypatch.setattr(patience, "time", clock)
    return waits


@pytest.mark.parametrize(
    ("headers", "wait"),
    [({"RateLimit": '"api";r=0;t=45'}, 46), ({"Retry-After": "299"}, 300), ({}, 1)],
)
def test_a_rate_limit_on_any_request_is_waited_out_with_a_word(
    project, hub, publish, slept, capsys, headers, wait
):
    limited = set()

    def once_for_each_kind(path):
        kind = next((each for each in KINDS if each in path), None)
        if kind and kind not in limited:
            limited.add(kind)
            return JSONResponse({}, 429, headers)

    hub.intercept = once_for_each_kind
    result = publish()
    assert (result.code, f"limits the rate of requests; waiting {wait} s" in result.err) == (
        0,
        True,
    )
    assert samebits.get_kernel("my-op", registry=project.root, verify=False).my_op
    assert (limited, slept[0], len(slept)) == (set(KINDS), wait, len(KINDS))


@pytest.mark.parametrize("seconds", [200, 86400])
def test_a_rate_limit_that_does_not_end_is_named(hub, slept, seconds):
    hub.intercept = lambda _: JSONResponse({}, 429, {"Retry-After": str(seconds)})
    with pytest.raises(samebits.SamebitsError, match=f"rate limit lasts .* again in {seconds} s"):
        Repository(hub.url, REPO).tip("v1")
    assert sum(slept) <= patience.RATE_LIMIT_SECONDS


def test_the_pause_that_a_busy_hub_asks_for_is_not_taken_for_silence(hub, publish, monkeypatch):
    publish()
    monkeypatch.setattr(patience, "SILENCE_SECONDS", 1.5)
    answers = [JSONResponse({}, 503, {"Retry-After": "1"})]
    hub.intercept = lambda _: answers.pop() if answers else None
    assert "evidence/spec.py" in Repository(hub.url, REPO).listing("v1")


def test_the_hub_keeps_a_connection_for_as_long_as_a_client_may_use_it_again(hub):
    """huggingface_hub's client does for 5 s, which encoding a large upload can take."""
    with closing(http.client.HTTPConnection(hub.url.removeprefix("http://"))) as connection:
        for pause in (0, 5.5):
            time.sleep(pause)
            connection.request("GET", "/")
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (200, True)


@pytest.mark.slow
def test_a_large_upload_takes_the_hub_little_memory(tmp_path):
    def peak_mib(pid):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    content = os.urandom(2**20) * 180
    with hub_process(tmp_path / "hub") as (pid, url):
        repository = Repository(url, REPO, TOKEN)
        repository.create("v1")
        before = peak_mib(pid)
        commit = repository.commit("v1", None, "Large", {"large.so": content})
        assert peak_mib(pid) - before < 40
        assert repository.read("large.so", commit) == content
    subprocess.run(["git", "fsck"], cwd=tmp_path / f"hub/repos/{REPO}.git", check=True)


@given(st.lists(st.binary(max_size=400), max_size=3), st.booleans())
def test_contents_survive_being_read_in_pieces(tmp_path_factory, contents, escaped):
    values = [
        {"content": base64.b64encode(each).decode(), "path": 'a"content": "'} for each in contents
    ]
    text = "".join(json.dumps({"value": value}) + "\n" for value in values)
    body = io.BytesIO(text.translate(str.maketrans(ESCAPES if escaped else {})).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uploads, "_PIECE", 61)
        found = list(uploads.lines(body, tmp_path_factory.mktemp("pieces")))
    assert [path.read_bytes() for _, path in found] == contents
    assert [line["value"] for line, _ in found] == [value | {"content": ""} for value in values]


def test_a_versions_branch_is_never_deleted(hub, publish):
    publish()
    with pytest.raises(samebits.SamebitsError, match="never deletes branch v1"):
        Repository(hub.url, REPO).delete_branch("v1")
    assert "v1" in tips(hub, REPO)
