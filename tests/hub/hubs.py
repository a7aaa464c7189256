"""Hubs on loopback for the tests, and users of them in other processes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from huggingface_hub import HfApi
from kernels import _rust

from samebits.hub.server import Hub

TOKEN = "a token for tests"
STOCK_LOAD = """
import kernels, torch
op = kernels.get_kernel({!r}, version=1, trust_remote_code=True, backend="cpu")
print(op.my_op(*torch.tensor([2.0, 3, 4]).view(3, 1, 1)).item())
"""


@contextmanager
def running(folder, token=TOKEN, **options):
    """`requests` has each one's method, path and token. `intercept` may answer instead."""
    server = Hub(folder, token, **options)
    hub = SimpleNamespace(folder=folder, url=server.url, requests=[], intercept=lambda _: None)
    application = server._server.config.app

    async def watched(scope, receive, send):
        answer = None
        if scope["type"] == "http":
            token = dict(scope["headers"]).get(b"authorization", b"").decode()
            hub.requests.append((scope["method"], scope["path"], token.removeprefix("Bearer ")))
            answer = hub.intercept(scope["path"])
        await (answer or application)(scope, receive, send)

    server._server.config.app = watched
    hub.api = HfApi(hub.url, token=TOKEN)
    with server.in_background():
        yield hub


def files_on(hub, repo_id, revision):
    return set(hub.api.list_repo_files(repo_id, revision=revision, repo_type="kernel"))


def tips(hub, repo_id):
    refs = hub.api.list_repo_refs(repo_id, repo_type="kernel")
    return {branch.name: branch.target_commit for branch in refs.branches}


def python(script, **settings):
    """Runs a script with these variables set, or with None unset. Returns what it printed."""
    env = {k: str(v) for k, v in (os.environ | settings).items() if v is not None}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def reseal(variant):
    metadata = json.loads((variant / "metadata.json").read_text())
    metadata["digest"]["files"] = _rust.Digest.hash_variant(
        _rust.DigestAlgorithm.SHA256, variant
    ).files
    (variant / "metadata.json").write_text(json.dumps(metadata))
